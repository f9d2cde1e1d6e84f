"""Symbolic dims against plain integer arithmetic."""

import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.ir import GraphError, dims

a, b = dims.symbol("a"), dims.symbol("b")
POINTS = [dict(zip("ab", p, strict=True)) for p in itertools.product([0, 1, 2, 3, 7, 20], repeat=2)]
SYMBOLIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv}
SYMBOLIC |= {"%": operator.mod, "min": dims.minimum, "max": dims.maximum}
PLAIN = SYMBOLIC | {"min": min, "max": max}

formulas = st.recursive(
    st.sampled_from(["a", "b"]) | st.integers(-4, 9),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "-", "*", "min", "max"]), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, st.sampled_from([-2, 2, 3, 4, 6]))
    ),
    max_leaves=7,
)


def compute(formula, functions, point):
    if isinstance(formula, tuple):
        return functions[formula[0]](*(compute(part, functions, point) for part in formula[1:]))
    return point.get(formula, formula)


@settings(max_examples=250, derandomize=True, deadline=None)
@given(formulas, formulas)
def test_simplification_and_proofs_hold_at_every_point(first, second):
    left, right = (compute(f, SYMBOLIC, {"a": a, "b": b}) for f in (first, second))
    at_most, equal = dims.is_at_most(left, right), dims.are_equal(left, right)
    for point in POINTS:
        x, y = compute(first, PLAIN, point), compute(second, PLAIN, point)
        assert dims.substitute(left, point) == x
        assert at_most in (None, x <= y)
        assert equal in (None, x == y)


def test_equal_polynomials_are_one_dim():
    assert (a + 1) * b == a * b + b
    assert (a * b * 12 + b * 12) // (a + 1) == 12 * b
    assert a - a == 0


def test_chains_of_strides_stay_short():
    assert ((a + 1) // 2 + 1) // 2 == (a + 3) // 4


def test_a_symbol_may_be_zero_but_not_negative():
    assert dims.are_equal(a, -1) is False
    assert dims.are_equal(a, 0) is None
    assert dims.minimum(a, 2**63 - 1) == a


def test_a_cap_that_one_axis_proves_idle_is_dropped_from_the_others():
    rows = dims.minimum(a + b, 512) - dims.minimum(a, 512)
    assert dims.broadcast_dims([(rows, b), (dims.minimum(a + b, 512), a + b)]) == (b, a + b)
    for unproved in (dims.minimum(b, 512), b), (dims.minimum(a + b, 600), a + b), (a + b, 1):
        assert dims.broadcast_dims([(rows, b), unproved])[0] == dims.broadcast_dim(rows, b)
    # A cap of 1 broadcasts with anything.
    assert dims.broadcast_dims([(dims.minimum(a, 1), a), (dims.minimum(a, 1), 1)])[1] != a


def test_broadcasting_is_not_a_maximum():
    assert dims.substitute(dims.broadcast_dim(a, b), {"a": 0, "b": 1}) == 0
    assert dims.broadcast_dim(a, dims.minimum(a, 512)) == a
    assert dims.broadcast_dim(a, 3, 1) == 3
    with pytest.raises(GraphError, match="2 and 3"):
        dims.broadcast_dim(2, 3)
