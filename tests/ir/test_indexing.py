"""`value[index]` against NumPy's."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.ir import evaluate_graph

DATA = np.arange(81, dtype=np.float32).reshape(3, 3, 3, 3)
bounds = st.none() | st.integers(-4, 4)
plain = (
    st.none() | st.integers(-3, 2) | st.builds(slice, bounds, bounds, st.sampled_from([1, 2, -1]))
)
arrays = st.sampled_from([None, [2, 0], [[1], [-1]], [], DATA[0, 0, 0] > 0, DATA[0, 0] % 2 > 0])


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.tuples(plain, plain, arrays, st.sampled_from([None, ...])).flatmap(st.permutations))
def test_any_index(items):
    x = wb.parameter("x", "f32", DATA.shape)
    (y,) = evaluate_graph(graph := wb.Graph([x], [x[tuple(items)]]), [DATA])
    np.testing.assert_array_equal(y, DATA[tuple(items)], strict=True)
    assert graph.output_types[0].shape == y.shape


def test_bounds_extents_and_masks_that_only_running_tells():
    def picked(x, n):
        return [x[:n, ..., n:], x.reshape(n + 1, -1), x[x % 7 < 1], x[:, x[0, :, :, 0] > 4, n]]

    x, n = wb.parameter("x", "f32", ("batch", 3, 3, 3)), wb.parameter("n", "i32", ())
    outputs = wb.compile(wb.Graph([x, n], picked(x, n)))(DATA, 2)
    for y, expected in zip(outputs, picked(DATA, 2), strict=True):
        np.testing.assert_array_equal(y, expected, strict=True)
