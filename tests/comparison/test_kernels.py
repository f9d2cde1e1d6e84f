import numpy as np
import pytest

import workbench as wb
from tests.analysis.wrong_rules import small_bert
from tests.passes.support import parse, weights
from workbench.ir import evaluate_node
from workbench.runtime.interpreter import InterpretedGraph, Interpreter


class Faulty(InterpretedGraph):
    def _evaluate(self, node, operands):
        outputs = evaluate_node(node, operands)
        return [y * np.float32(1.01) for y in outputs] if node.name == "b" else outputs


def test_only_the_node_at_fault_is_blamed():
    graph = parse("x: f32[9]; a = Exp(x); b = Tanh(a); c = Add(b, a)")
    comparison = wb.compare(Faulty(Interpreter(), wb.optimize(graph)))
    assert [(row.node.name, row.ok) for row in comparison.tensors] == [
        ("a", True),
        ("b", False),
        ("c", True),
    ]
    assert "First to depart from the interpreter: Tanh node 'b'" in repr(comparison)
    assert wb.compare(Faulty(Interpreter(), wb.optimize(graph)), tolerance=0.1).first_bad is None


def test_an_overflow_inside_shows_though_the_output_is_finite():
    graph = parse("x: f16[3]; big = Multiply(x, x); y = Tanh(big)")
    comparison = wb.compare(wb.compile(graph, "interpreter"), {"x": [2, 300, np.nan]})
    row = comparison.first_nonfinite
    assert (row.node.name, row.low, row.high, row.nans, row.infinities) == ("big", 4, 4, 1, 1)
    assert comparison.first_bad is None


def test_fused_kernels_agree_on_a_whole_model():
    executable = wb.compile(small_bert(layers=1))
    comparison = wb.compare(executable)
    assert comparison.first_bad is None
    assert any("+" in row.node.op.label and row.kernel for row in comparison.tensors)
    assert all(kernel.origins for kernel in executable.kernels)


def test_an_edited_kernel_is_found_with_fusion_left_on():
    text = "x: f32[4, 8]; a = Relu(MatMul(x, w)); b = Floor(MatMul(a, v)); y = MatMul(b, v)"
    executable = wb.compile(
        parse(text, w=weights(8, 8), v=weights(8, 8, seed=1)), target="portable"
    )
    kernel = next(kernel for kernel in executable.kernels if "b" in kernel.origins)
    executable.replace_kernel(kernel, source=kernel.source.replace("floor(", "ceil("))
    comparison = wb.compare(executable)
    assert [row.kernel for row in comparison.tensors if not row.ok] == [kernel.name]


@pytest.mark.parametrize(("factor", "is_right"), [("0.9999999f", True), ("0.8f", False)])
def test_a_flip_is_a_fault_unless_rounding_explains_it(factor, is_right):
    graph = parse("x: f32[3]; y = Convert(Floor(Multiply(x, f32(10))), dtype=i32)")
    executable, x = wb.compile(graph, target="portable"), [0.1, 0.25, 0.43]
    (kernel,) = executable.kernels
    executable.replace_kernel(kernel, source=kernel.source.replace("floor(", f"floor({factor} * "))
    assert executable(x)[0][0] == 0  # where the interpreter gives 1
    assert (wb.compare(executable, [x]).first_bad is None) == is_right


def test_it_takes_an_executable():
    with pytest.raises(wb.WorkbenchError, match="such as `compile` gives"):
        wb.compare(parse("x: f32[1]; y = Exp(x)"))


def test_a_faulty_kernel_is_seen_beside_a_mask():
    graph = parse("x: f32[8]; mask: f32[8]; b = Add(x, mask)")

    class Unscaled(InterpretedGraph):
        def _evaluate(self, node, operands):
            return evaluate_node(
                node, [operands[0] * 2, *operands[1:]] if node.name == "b" else operands
            )

    inputs = [weights(8), np.where(np.arange(8) < 3, 0, -1e9)]
    assert (
        wb.compare(Unscaled(Interpreter(), wb.optimize(graph)), inputs).first_bad.node.name == "b"
    )


def test_what_was_not_compared_is_counted_and_is_no_all_clear():
    x, flag = wb.parameter("x", "f32", (3,)), wb.parameter("flag", "bool", ())
    (chosen,) = wb.ops.if_else(flag, wb.ops.tanh, wb.ops.exp, x)
    outputs = [chosen, wb.ops.random_normal([3]), wb.ops.relu(x), -x]
    executable = wb.compile(wb.Graph([x, flag], outputs), "interpreter", optimize=False)
    comparison = wb.compare(executable, [[-1, -2, -3], True])
    assert comparison.first_bad is None
    assert [row.node.op.label for row in comparison.tensors if row.ok] == ["Negative"]
    for fact in ("3 not checked", "else body", "all zero", "run again"):
        assert fact in repr(comparison)
