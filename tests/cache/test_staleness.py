"""Whatever a result depends on is part of its key."""

import dataclasses
import functools
import os
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.cache.models import X, assert_right, hits, model, reasons, saved, start, weights
from workbench import ops
from workbench.backends.opencl import Declined, Priority, add_expression, kernel
from workbench.backends.opencl.codegen.expressions import EXPRESSIONS
from workbench.backends.opencl.plan.candidates import CANDIDATES, Choice
from workbench.backends.opencl.tools.tuning_cache import problem_of
from workbench.cache import installation, store
from workbench.cache.keys import key_of
from workbench.cache.objects import Uncacheable
from workbench.formats import onnx_file
from workbench.formats.onnx import registry
from workbench.ir import FormatError


def overwrite(path, old, new):
    """In place, with the same size and the same time of modification."""
    status, content = os.stat(path), Path(path).read_bytes()
    assert content.count(old.tobytes()) == 1
    with open(path, "r+b") as file:
        file.write(content.replace(old.tobytes(), new.tobytes()))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("which", [0, 1], ids=["matrix", "bias"])
@pytest.mark.parametrize("form", ["embedded", "external", "external and lazy"])
def test_a_weight_overwritten_in_place(form, which, monkeypatch):
    if "lazy" in form:
        monkeypatch.setattr(onnx_file, "EAGER_BYTES", 0)
    saved(external="external" in form)
    start()
    layers = weights()
    old = layers[-1][which].copy()
    layers[-1][which].flat[77] += 3  # which a sample of its elements would miss
    overwrite("m.onnx.data" if "external" in form else "m.onnx", old, layers[-1][which])
    assert_right(start()[1], layers)


def test_a_weights_file_that_changes_after_the_load(monkeypatch):
    monkeypatch.setattr(onnx_file, "EAGER_BYTES", 0)
    saved(external=True)
    start()
    graph, matrix = wb.load("m.onnx"), weights()[0][0]
    overwrite("m.onnx.data", matrix, -matrix)
    with pytest.raises(FormatError, match="has changed since it was opened"):
        wb.compile(graph)(X)


def test_a_weights_file_that_is_gone():
    wb.load(saved(external=True))
    os.remove("m.onnx.data")
    with pytest.raises(FormatError, match="is missing"):
        wb.load("m.onnx")


def test_the_shapes_given_to_load():
    wb.load(saved())
    for rows in (2, 3, 2):
        assert wb.load("m.onnx", {"x": (rows, 256)}).outputs[0].shape == (rows, 256)


def test_an_edited_graph():
    saved()
    graph = start()[0].graph

    @wb.rule(ops.Tanh.of("x"))
    def rectify(x):
        return ops.relu(x)

    edited = wb.optimize(graph, [rectify])
    for source in (edited, edited.graph):
        assert_right(wb.compile(source)(X), activation=lambda x: np.maximum(x, 0))


@pytest.mark.filterwarnings("ignore:bf16 is emulated")
@pytest.mark.parametrize(
    "options",
    [{"target": "portable"}, {"precision": "bf16"}, {"emulate": "dg2"}, {"optimize": False}],
    ids=str,
)
def test_the_options(options):
    graph = model()

    def compiled(**options):
        executable = wb.compile(graph, **options)
        return wb.to_text(executable.trace.graph), [each.source for each in executable.kernels]

    default, chosen = compiled(), compiled(**options)
    store.activity.clear()
    assert compiled(**options) == chosen != default
    assert hits() == {"passes", "plans"}
    wb.cache.configure(0)
    assert compiled(**options) == chosen


@pytest.mark.parametrize("change", [{"driver": "newer"}, {"compute_units": 61}], ids=str)
def test_the_device(change):
    executable = wb.compile(graph := model())
    assert executable.kernels
    other = wb.compile(graph, device=dataclasses.replace(executable.device, **change))
    assert other.kernels and not other.trace.passes[-1].is_cached and "plans" not in hits()


def test_the_tuners_choices():
    saved()
    executable = start()[0]
    first = executable.kernels[0]
    assert first.candidate != "matmul"
    executable.backend.tuning.save({problem_of(first.selection.site): Choice("matmul")})
    assert start()[0].kernels[0].candidate == "matmul"


def test_a_users_candidate(monkeypatch):
    saved()
    start()
    monkeypatch.setitem(CANDIDATES, ops.MatMul, dict(CANDIDATES[ops.MatMul]))

    @kernel(ops.MatMul, priority=Priority.BEST, any_layout=True, epilogue=True)
    def mine(op, site):
        return Declined("it only looks")

    executable, _, found = start()
    assert "plans" not in found and "mine" in executable.kernels[0].declined
    assert "mine is not the workbench's own" in reasons("plans")


def test_a_users_expression_for_our_op(monkeypatch):
    saved()
    start()
    monkeypatch.setitem(EXPRESSIONS, ops.Tanh, EXPRESSIONS[ops.Tanh])  # to put it back
    add_expression(ops.Tanh, "sin({0})")
    assert_right(start()[1], activation=np.sin)


def test_a_users_op_that_is_defined_again():
    for factor in (2, 3):

        class Scaled(ops.FusedOp):
            def decompose(self, x, factor=factor):
                return x * factor

        x = y = wb.parameter("x", "f32", (2,))
        for _ in range(40):
            y = y + 1
        [result] = wb.compile(wb.Graph([x], [Scaled()(y)]))(np.zeros(2, "f4"))
        assert list(result) == [40 * factor] * 2


def test_a_users_op_that_is_defined_after_a_load():
    """The release saved a fused op as a function that names its class."""
    calls = "\n".join(f"x{n + 1} = workbench.Wave(x{n})" for n in range(70))
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17, "workbench" : 1]>
        waves (float[2] x0) => (float[2] x70) {{ {calls} }}
        <domain: "workbench", opset_import: ["" : 17], doc_string: "Wave">
        Wave (x) => (y) {{ y = Sin(x) }}
    """)
    onnx.save(model, "m.onnx")
    assert wb.load("m.onnx").op_counts()["Sin"] == 70 and wb.cache.info().kinds["graphs"].entries

    class Wave(ops.FusedOp):
        def decompose(self, x):
            return ops.sin(x)

    assert wb.load("m.onnx").op_counts()["Wave"] == 70


def test_a_users_reader(monkeypatch):
    wb.load(saved())
    monkeypatch.setitem(registry.READERS, ("", "Tanh"), [])
    try:
        registry.reads("Tanh")(lambda x: ops.Sin()(x))
        assert_right(start()[1], activation=np.sin)
    finally:
        registry.find_reader.cache_clear()


def test_a_patched_method_neither_reads_nor_writes(monkeypatch):
    saved()
    start()
    before = wb.cache.info().nbytes
    monkeypatch.setattr(ops.Tanh, "flops", lambda self, inputs, outputs: 0)
    assert not start()[2] and wb.cache.info().nbytes == before
    assert "has been patched into the workbench" in reasons("passes")


def test_a_source_file_that_is_newer_than_the_import(monkeypatch):
    monkeypatch.setattr(installation, "IMPORTED_AT_NS", time.time_ns() - 10**18)
    assert_right(wb.compile(model())(X))
    assert not wb.cache.info().kinds["passes"].entries
    assert "has changed since the workbench was imported" in reasons("passes")


def test_a_source_file_that_changes_after_a_hit(monkeypatch):
    """As when a pass of the workbench is edited, and a notebook reloads its module."""
    saved()
    start()
    assert start()[2]
    monkeypatch.setattr(installation, "IMPORTED_AT_NS", 0)
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 1)
    assert not start()[2]


@pytest.mark.parametrize(
    "wrap",
    [staticmethod, functools.partial, lambda f: property(lambda op: f), lambda f: Mock(wraps=f)],
)
def test_what_a_wrapped_patch_folds_is_not_kept(wrap, monkeypatch):
    x = y = wb.parameter("x", "f32", (2,))
    for step in range(40):
        y = ops.maximum(y, ops.sqrt(wb.constant([step, 4], "f32")))
    graph = wb.Graph([x], [y])

    def run():
        return wb.compile(graph, "interpreter")(np.zeros(2, "f4"))[0]

    with monkeypatch.context() as patch:
        patch.setattr(ops.Sqrt, "evaluate", wrap(lambda x: x), raising=False)
        np.testing.assert_array_equal(run(), [39, 4])
    np.testing.assert_allclose(run(), [39**0.5, 2], rtol=1e-6)


def test_keys_tell_values_apart():
    zeros = np.zeros(4, "f4")
    values = [0, False, 0.0, -0.0, "0", b"0", (0,), [0], {0}, {0: 0}, None, ops.Sum(0), ops.Sum(1)]
    values += [zeros, -zeros, zeros.view("i4"), zeros.reshape(2, 2), ops.Product(0), ops.Sum]
    assert len(set(map(key_of, values))) == len(values)
    assert key_of("ab", "ab") == key_of("ab", "".join("ab"))
    with pytest.raises(Uncacheable, match="not the workbench's own"):
        key_of([lambda: 0])
