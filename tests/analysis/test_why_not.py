import pytest

import workbench as wb
from tests.passes.support import parse, weights
from workbench import ops
from workbench.ir import InputError
from workbench.rewrite import Declined


def test_why_not_names_the_second_consumer():
    text = "x: f32[1, 2, 3]; conv = Convolution(x, w); norm = BatchNorm(conv, v, v, v, v)"
    graph = parse(
        f"{text}; side = Tanh(conv); return norm, side", w=weights(2, 2, 1), v=weights(2, low=0.1)
    )
    for node in ("conv", "norm", graph["conv"]):
        nearest = wb.why_not(graph, node)[0]
        assert (nearest.rule, nearest.node.name) == ("fold_batch_norm", "conv")
        assert "second consumer: Tanh node 'side'" in nearest.reason


@pytest.mark.parametrize(
    ("text", "rule", "reason"),
    [
        (
            "s = Sigmoid(x); y = Multiply(x, s); return y, s",
            "recognize_silu",
            "output of the graph",
        ),
        ("s = Sigmoid(Exp(x)); y = Multiply(x, s)", "recognize_silu", "have to be the same"),
        ("s = Multiply(x, 0)", "fold_integer_zero", "NaN"),
        ("s = Tile(f32([1]), [99999])", "fold_constant", "add 399,"),
        ("s = Softmax(Tanh(x)); y = MatMul(s, x)", "recognize_attention", "not from a product"),
        (
            "s = Multiply(Multiply(x, 0.5), Add(Erf(x), 1))",
            "recognize_gelu",
            "not the one that Gelu",
        ),
    ],
)
def test_why_not_gives_the_reason(text, rule, reason):
    misses = wb.why_not(parse(f"x: f32[3, 3]; {text}"), "s")
    assert any(miss.rule == rule and reason in miss.reason for miss in misses), misses


def test_why_not_explains_a_backends_fusion():
    text = "x: f32[3, 4]; product = MatMul(x, w); y = Relu(product); return y, product"
    graph = parse(text, w=weights(4, 4))
    assert "ask about an executable" in repr(wb.why_not(graph, "y"))
    nearest = wb.why_not(wb.compile(graph, target="portable"), "y")[0]
    assert "'product'" in nearest.reason


def test_why_not_follows_a_node_through_a_trace_and_asks_the_users_rules():
    @wb.rule(ops.Silu.of("x"))
    def picky(x):
        return Declined(f"{x.rank} axes are too few")

    graph = parse("x: f32[3]; s = Sigmoid(x); y = Multiply(x, s)")
    misses = wb.why_not(wb.optimize(graph, ["default", picky]), "s")
    assert misses.node.op == ops.Silu()
    assert (misses[0].rule, misses[0].reason) == ("picky", "1 axes are too few")
    with pytest.raises(InputError, match="no node named 'yy'"):
        wb.why_not(graph, "yy")


def test_a_second_consumer_comes_before_the_growth_of_the_file():
    text = "x: f32[1, 2, 3]; conv = Convolution(x, w); norm = BatchNorm(conv, v, v, v, v)"
    graph = parse(f"{text}; return norm, conv", w=weights(2, 2, 1), v=weights(2, low=0.1))
    (miss,) = wb.why_not(wb.optimize(graph), "norm")
    assert miss.reason.endswith("second consumer: it is an output of the graph")
