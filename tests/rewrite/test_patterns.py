import pytest

import workbench as wb
from tests.passes.support import check_rewrite, parse
from workbench import ops
from workbench.ir import InputError
from workbench.rewrite import AnyOf, Label, Maybe, Recurrent, fixed
from workbench.rewrite.matching import Matcher


def found(pattern, text):
    """The names that each match binds, by label."""
    (root,) = parse(f"x: f32[2]; z: f32[2, 2]; {text}").outputs[:1]
    matches = Matcher().matches(pattern, root, {})
    return [
        {label: getattr(item, "name", item) for label, item in bound.items()} for bound in matches
    ]


def test_a_label_is_one_value_wherever_it_stands():
    assert found(ops.Subtract.of("a", "a"), "y = Subtract(x, x)") == [{"a": "x"}]
    assert not found(ops.Subtract.of("a", "a"), "y = Subtract(x, z)")


def test_commutative_operands_match_both_ways():
    assert found(ops.Add.of("a", "b"), "y = Add(x, z)") == [
        {"a": "x", "b": "z"},
        {"a": "z", "b": "x"},
    ]
    assert len(found(ops.Subtract.of("a", "b"), "y = Subtract(x, z)")) == 1
    assert len(found(ops.Maximum.of("a", "b"), "y = Maximum(x, z, propagate_nan=False)")) == 1


def test_labels_take_predicates_and_sub_patterns():
    matrix = Label("m", ops.Exp.of("a"), where=lambda value: value.rank == 2)
    assert found(ops.Add.of(matrix, "b"), "e = Exp(x); f = Exp(z); y = Add(e, f)") == [
        {"m": "f", "a": "z", "b": "e"}
    ]
    assert not found(ops.Add.of("a", fixed("c")), "y = Add(x, z)")


def test_optional_nodes_and_alternatives():
    pattern = AnyOf(ops.Exp.of(Maybe(ops.Abs.of("a"))), ops.Tanh.of("a"))
    assert found(pattern, "t = Abs(x); y = Exp(t)") == [{"a": "x"}, {"a": "t"}]
    assert found(pattern, "y = Exp(x)") == found(pattern, "y = Tanh(x)") == [{"a": "x"}]
    assert not found(pattern, "y = Sin(x)")


def test_attributes_operand_counts_and_single_use():
    assert found(ops.Elu.of("a", bind="op"), "y = Elu(x, alpha=2.0)")[0]["op"] == ops.Elu(2.0)
    assert not found(ops.Elu.of("a", where=lambda op: op.alpha == 1), "y = Elu(x, alpha=2.0)")
    assert found(ops.Concat.of("a", ...), "y = Concat(x, x, x, axis=0)")
    assert not found(ops.Concat.of("a", "b"), "y = Concat(x, x, x, axis=0)")
    assert not found(ops.Exp.of(ops.Abs.of("a", single_use=True)), "t = Abs(x); return Exp(t), t")


def test_a_recurrent_pattern_takes_the_longest_run_with_what_is_shared():
    @wb.rule(Recurrent(ops.Multiply.of("earlier", fixed("c")), through="earlier", shared=["c"]))
    def to_power(root, earlier, c):
        continues = any(user.op == root.op and c in user.inputs for user in root.users)
        return None if continues else earlier[0] * c ** len(earlier)

    chain = "c = f32(2); y = Multiply(Multiply(Multiply(Multiply(x, 5), c), c), c)"
    check_rewrite(to_power, "x: f32[2]", chain, "y = Multiply(Multiply(x, 5), Power(f32(2), 3))")


def test_mistakes_in_a_rule_show_where_it_is_defined():
    with pytest.raises(InputError, match="no label 'value'"):
        wb.rule(ops.Relu.of("x"))(lambda value: value)
    with pytest.raises(InputError, match="not a pattern"):
        wb.rule(ops.Relu)
    with pytest.raises(InputError, match="not a pattern"):
        wb.rule(ops.Add.of("x", 0))
