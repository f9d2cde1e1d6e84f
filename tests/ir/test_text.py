import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb

TEXT = """\
x: f32[n, 2*m + 1]
sizes = i64([1, 1])
limit = f32([-inf, 0.5])
flipped = Transpose(x, perm=[1, 0])  # f32[2*m + 1, n]
part_0, part_1 = Split(limit, sizes, axis=0, count=2)  # f32[1], f32[1]
"""


def test_the_text_reads_as_it_is_written():
    text = """\
x: f32[n, 2*m + 1]
flipped = Transpose(x, perm=[1, 0])  # f32[2*m + 1, n]
limit = f32([-inf])
y = Maximum(flipped, limit)  # f32[2*m + 1, n]
half = Convert(y, dtype=f16)  # f16[2*m + 1, n]
return half, x"""
    assert wb.to_text(wb.parse(text)) == text


def test_a_network_survives_the_text_with_its_weights_beside_it(rng):
    x = wb.parameter("an odd/name", "f32", ("batch size", 30))
    weights = rng.normal(size=(30, 4)).astype(np.float32)
    graph = wb.Graph([x], wb.ops.split(x @ wb.constant(weights, name="w"), 2, axis=1))
    with pytest.raises(wb.WorkbenchError, match="leaves out the data of 'w'"):
        wb.parse(wb.to_text(graph))
    data = np.ones((1, 30), np.float32)
    halves = wb.compile(wb.parse(wb.to_text(graph), w=weights), "interpreter", optimize=False)(data)
    np.testing.assert_allclose(np.hstack(halves), data @ weights, rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x: f32[2]\ny = Rellu(x)", "Line 2.*Did you mean 'Relu'"),
        ("y = Relu(z)", "nothing produces 'z'"),
        ("x: f32[2\n", "Line 1"),
        ("import os", "expected"),
        ("y = print('run')", "no op 'print'"),
    ],
)
def test_bad_text_names_its_line(text, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.parse(text)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.integers(0, len(TEXT)), st.integers(0, 6), st.text("x0129[](),=.-*\n'fN\0", max_size=5))
def test_damaged_text_gives_a_graph_or_our_error(place, removed, inserted):
    with contextlib.suppress(wb.WorkbenchError):
        assert isinstance(wb.parse(TEXT[:place] + inserted + TEXT[place + removed :]), wb.Graph)


def test_a_scalars_type_has_empty_brackets():
    graph = wb.parse("x: f32[]\nn: i64['a[]']\nold: f32[()]\ny = Add(x, old)")
    text = wb.to_text(graph)
    assert text.splitlines()[:3] == ["x: f32[]", "n: i64['a[]']", "old: f32[]"]
    assert wb.to_text(wb.parse(text)) == text
