"""A wrong step is never called right, wherever it hides."""

import numpy as np
import onnx.parser
import pytest

import workbench as wb
from tests.passes.support import parse, weights
from workbench import ops
from workbench.analysis import CheckError, check_trace
from workbench.numerics.noise import kernel_agreement
from workbench.passes import QuantizeInt8


@wb.rule(ops.Tanh.of("x"))
def wrong(x):
    return ops.sigmoid(x)


@wb.rule(ops.Tanh.of("x"))
def right(x):
    return 2 * ops.sigmoid(2 * x) - 1


def verdict_on(graph, rule, inputs=None):
    (step,) = wb.optimize(graph, [rule], check=True, inputs=inputs).steps
    assert step.check.ok == (step.check.verdict == "right")
    return step.check.verdict


def onnx_graph(text):
    return wb.load(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18, "my": 1]> {text}')
    )


@pytest.mark.parametrize("mask", [-1e4, -1e9, -3.4e38])
def test_a_dropped_scale_is_seen_beside_a_mask(rng, mask):
    @wb.rule(ops.Add.of(ops.Multiply.of("scores", "scale"), "mask"))
    def unscaled(scores, mask):
        return scores + mask

    graph = parse("s: f32[8, 16]; m: f32[8, 16]; y = Softmax(Add(Multiply(s, 0.999), m))")
    masks = np.where(np.arange(16) < 3, 0, mask) * np.ones((8, 1))
    assert verdict_on(graph, unscaled, [rng.normal(size=(8, 16)), masks]) == "wrong"


@pytest.mark.parametrize(
    ("declared", "on_right", "on_wrong"),
    [
        ("<float[4, 8] a>", "right", "wrong"),
        ("<float[?, 8] a>", "not checked", "wrong"),
    ],
)
def test_steps_behind_an_unknown_op(declared, on_right, on_wrong):
    @wb.rule(ops.Tanh.of("x"))
    def twice_negated(x):
        return -ops.Sinh()(-x) / ops.Cosh()(x)

    @wb.rule(ops.Tanh.of("x"))
    def dropped(x):
        return x

    body = "{ a = my.Foo(x)  b = Tanh(a)  y = Neg(b) }"
    graph = onnx_graph(f"g (float[N, 8] x) => (float[N, 8] y) {declared} {body}")
    assert verdict_on(graph, twice_negated) == on_right
    assert verdict_on(graph, dropped) == on_wrong


def test_the_trace_tells_what_was_not_checked_and_why(tmp_path):
    (x,) = ops.Opaque("Mystery", types=((wb.ir.DType.f32, None),))(wb.constant([1.0]))
    trace = wb.optimize(wb.Graph([], [ops.tanh(x)]), [wrong], check=True)
    assert trace.first_bad is None
    assert not trace.verdicts.ok
    assert "0 right, 0 wrong, 1 not checked (it lies behind Mystery node" in repr(trace)
    wb.save(trace, tmp_path / "trace.wbg")
    assert wb.load_trace(tmp_path / "trace.wbg").verdicts == trace.verdicts


def test_a_trace_that_was_never_checked_is_no_all_clear():
    verdicts = wb.optimize(parse("x: f32[3]; y = Tanh(x)"), [right]).verdicts
    assert (verdicts.ok, verdicts.not_checked) == (False, 1)


def untaken(kind):
    """A Tanh in a body that the inputs of `IDLE` never reach."""
    x, flag = wb.parameter("x", "f32", ("n", 4)), wb.parameter("flag", "bool", ())

    def branch(x, flag):
        return ops.if_else(flag, ops.tanh, ops.exp, x)

    if kind == "if":
        return wb.Graph([x, flag], branch(x, flag))
    if kind == "nested":
        return wb.Graph([x, flag], ops.if_else(flag, lambda x, f: x * 2, branch, x, flag))
    if kind == "loop":
        return wb.Graph([x, flag], ops.loop(lambda i, on, x: (on, ops.tanh(x)), 3, [x], (), flag))
    if kind == "if in a loop":
        looped = ops.loop(lambda i, on, x, f: (on, *branch(x, f)), 3, [x], [flag])
        return wb.Graph([x, flag], looped)
    if kind == "hidden by what follows":
        return wb.Graph(
            [x, flag], ops.if_else(~flag, lambda x: ops.tanh(x) > 5, lambda x: x > 0, x)
        )
    return wb.Graph([x, flag], ops.scan(lambda row: ops.tanh(row), [], [x[:0]]))


IDLE = [weights(2, 4), False]


@pytest.mark.parametrize(
    "kind", ["if", "nested", "loop", "if in a loop", "hidden by what follows", "empty scan"]
)
def test_a_body_is_checked_though_the_inputs_never_reach_it(kind):
    assert verdict_on(untaken(kind), wrong, IDLE) == "wrong"
    assert verdict_on(untaken(kind), right, IDLE) == "right"


def test_a_fault_in_a_body_shows_once_with_a_small_reproducer():
    @wb.rule(ops.Sigmoid.of("x"))
    def by_exp(x):
        return 1 / (1 + ops.exp(-x))

    trace = wb.optimize(untaken("nested"), [wrong, by_exp], check=True, inputs=IDLE)
    assert [step.check.verdict for step in trace.steps] == ["wrong", "right"]
    assert dict(trace.first_bad.check.reproducer.op_counts()) == {"Tanh": 1}


def test_a_rule_that_replaces_a_whole_if_is_tried_on_both_branches():
    @wb.rule(ops.If.of("flag", "x"))
    def always_else(x):
        return ops.exp(x)

    @wb.rule(ops.If.of("flag", "x"))
    def by_select(flag, x):
        return ops.select(flag, ops.tanh(x), ops.exp(x))

    assert verdict_on(untaken("if"), always_else, IDLE) == "wrong"
    assert verdict_on(untaken("if"), by_select, IDLE) == "right"


def test_a_loaded_trace_does_not_pass_a_branch_that_it_cannot_reach(tmp_path):
    wb.save(wb.optimize(untaken("if in a loop"), [wrong]), tmp_path / "trace.wbg")
    (step,) = check_trace(wb.load_trace(tmp_path / "trace.wbg"), IDLE).steps
    assert not step.check.ok


@pytest.mark.parametrize("x", [np.zeros((2, 3)), np.full((2, 3), np.nan), np.ones((0, 3))])
def test_inputs_that_say_nothing_give_way_to_made_up_ones(x):
    @wb.rule(ops.Tanh.of("x"))
    def small_angles(x):
        return x

    graph = parse("x: f32[n, 3]; y = Exp(Tanh(x))")
    assert verdict_on(graph, small_angles, [x]) == "wrong"
    assert verdict_on(graph, right, [x]) == "right"


def test_a_mask_that_masks_nothing_and_an_empty_cache_cannot_be_dropped_unseen():
    @wb.rule(ops.Add.of(ops.Tanh.of("x"), "mask"))
    def no_mask(x):
        return ops.tanh(x)

    @wb.rule(ops.Concat.of("past", "new"))
    def swapped(past, new):
        return None if past.name != "past" else ops.concat([new, past], 0)

    masked = parse("x: f32[3]; mask: f32[3]; y = Add(Tanh(x), mask)")
    assert verdict_on(masked, no_mask, [[1, 2, 3], [0, 0, 0]]) == "wrong"
    cached = parse("past: f32[p]; new: f32[n]; y = Concat(past, new, axis=0)")
    assert verdict_on(cached, swapped, [[], [1, 2]]) == "wrong"


def test_values_that_say_nothing_on_any_input_are_not_passed():
    graph = parse("x: f32[3]; y = Tanh(Log(Subtract(Negative(Abs(x)), 1)))")
    (step,) = wb.optimize(graph, [wrong], check=True).steps
    assert step.check.skipped == "its values are all NaN, and on other operands it differs"
    assert verdict_on(graph, right) == "right"


def test_integers_that_are_zero_for_all_small_inputs_are_tried_on_larger_ones():
    @wb.rule(ops.Maximum.of(ops.Subtract.of("x", "c"), "zero"))
    def clipped_first(x, c):
        return ops.maximum(x, c) - c

    assert verdict_on(parse("x: i64[4]; y = Maximum(Subtract(x, 9), 0)"), clipped_first) == "right"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "right"), (0, "wrong")])
def test_a_weight_for_a_dead_channel_cannot_be_lost_unseen(factor, verdict):
    @wb.rule(ops.MatMul.of("x", wb.rewrite.fixed("w")))
    def transposed(x, w):
        matrix = w.array.T * np.float32([1, factor, 1])
        return (wb.constant(matrix) @ x.T).T

    graph = parse("x: f32[2, 3]; y = MatMul(Relu(x), w)", w=weights(3, 4))
    assert verdict_on(graph, transposed, [[[1, -1, 2], [3, -2, 1]]]) == verdict


def test_a_checked_compile_raises_with_the_trace():
    trace = wb.optimize(parse("x: f32[4, 8]; y = Tanh(x)"), [wrong])
    with pytest.raises(CheckError, match="wrong/wrong") as raised:
        wb.compile(trace, "interpreter", check=True)
    assert isinstance(raised.value, wb.WorkbenchError)
    assert raised.value.trace.first_bad.rule == "wrong"


def test_a_checked_compile_warns_of_what_it_could_not_check():
    trace = wb.optimize(parse("x: f32[3]; y = Tanh(Log(Subtract(Negative(Abs(x)), 1)))"), [wrong])
    with pytest.warns(UserWarning, match="1 not checked"):
        wb.compile(trace, "interpreter", check=True)


def test_a_lossy_step_is_wrong_past_max_error():
    # The first column sets the range, and no weight reads it, so the rest all round to zero.
    matrix = weights(4, 4) * (np.arange(4) > 0)[:, None]
    graph, x = parse("x: f32[8, 4]; y = MatMul(x, w)", w=matrix), weights(8, 4)
    spiked = x * np.float32([1e4, 1, 1, 1])
    bad = wb.optimize(graph, [QuantizeInt8([[spiked]])]).first_bad
    assert bad.check.error == pytest.approx(1)
    mild = wb.optimize(graph, [QuantizeInt8([[x]])])
    assert mild.verdicts.ok
    assert "`max_error`" in check_trace(mild, [x], max_error=1e-4).first_bad.check.summary


def test_small_losses_that_add_up_past_max_error_are_wrong():
    text = "x: f32[8, 16]; y = Subtract(MatMul(x, w), MatMul(x, v))"
    graph = parse(text, w=weights(16, 16), v=weights(16, 16) + weights(16, 16, seed=1) / 1000)
    trace = wb.optimize(graph, [QuantizeInt8([[weights(8, 16)]])])
    assert max(step.check.error for step in trace.steps) < 0.02
    assert "its pass moves an output by" in trace.first_bad.check.summary


@pytest.mark.parametrize(
    ("text", "pattern", "build"),
    [
        ("Round(x)", ops.Round.of("x"), lambda x: ops.floor(x + 0.5)),
        ("Floor(x)", ops.Floor.of("x"), lambda x: ops.Ceiling()(x) - 1),
        (
            "Select(Less(x, 2.0), x, 50.0)",
            ops.Select.of(ops.Less.of("x", "c"), "x", "other"),
            lambda x, c, other: ops.Select()(x <= c, x, other),
        ),
    ],
)
def test_a_tie_in_the_operands_themselves_is_no_rounding(text, pattern, build):
    graph, rule = parse(f"x: f32[4]; y = {text}"), wb.rule(pattern)(build)
    assert verdict_on(graph, rule, [[0.3, 1.2, 2.0, 2.5]]) == "wrong"
    assert verdict_on(graph, rule, [[0.3, 1.2, 2.1, 2.6]]) == "right"


def test_a_kernel_that_breaks_ties_the_wrong_way_is_wrong():
    node = parse("x: f32[3]; y = Round(x)")["y"].node
    x, to_even, away = np.float32([[0.5, 1.2, 2.5], [0, 1, 2], [1, 1, 3]])
    assert kernel_agreement(node, [x], 0, away, to_even).verdict == "wrong"


@pytest.mark.parametrize(
    ("dtype", "text", "pattern"),
    [
        ("bool", "Select(m, x, -100.0)", ops.Select.of("m", "x", "fill")),
        ("f32", "Multiply(x, m)", ops.Multiply.of("x", "m")),
    ],
)
def test_a_mask_of_ones_cannot_be_dropped_unseen(dtype, text, pattern):
    graph = parse(f"x: f32[4, 8]; m: {dtype}[4, 8]; y = {text}")
    unmasked = wb.rule(pattern)(lambda x: x)
    assert (
        verdict_on(graph, unmasked, [weights(4, 8), np.ones((4, 8), graph["m"].dtype.numpy)])
        == "wrong"
    )


def test_the_noise_of_bf16_does_not_make_any_value_right():
    @wb.rule(ops.Subtract.of(ops.Add.of("x", "c"), "d"))
    def halved(x):
        return x * 0.5

    graph = parse("x: bf16[16, 64]; y = Subtract(Add(Tanh(x), 30.0), 30.0)")
    assert verdict_on(graph, halved) != "right"


def test_a_fused_kernel_may_avoid_an_overflow_that_the_interpreter_meets():
    graph = parse("x: f16[n]; y = Sqrt(Multiply(x, x))")
    x = np.float16([3, -300])
    executable = wb.compile(graph, "opencl", target="portable")
    assert np.isinf(wb.compile(graph, "interpreter")(x)[0][1])
    np.testing.assert_array_equal(executable(x)[0], abs(x))
    assert wb.compare(executable, [x]).verdicts.ok


@pytest.mark.parametrize(
    ("change", "verdict"),
    [("drop", "wrong"), ("results", "wrong"), ("parameters", "wrong"), ("rename", "right")],
)
def test_a_pass_may_not_drop_an_output_or_swap_two_names(change, verdict):
    @wb.graph_pass()
    def meddle(module):
        with module.edit(change) as edit:
            if change == "drop":
                edit.remove(module.results[1].id)
            elif change == "rename":
                edit.update(module.results[1].id, name="new")
            else:
                first, second = getattr(module, change)
                edit.update(first.id, name=second.name)
                edit.update(second.id, name=first.name)

    graph = parse("a: f32[4]; b: f32[4]; y = Subtract(a, b); z = Exp(a); return y, z")
    assert verdict_on(graph, meddle) == verdict


def test_made_up_inputs_show_a_height_taken_for_a_width():
    @wb.rule(ops.Mean.of("x"))
    def by_height(x):
        return x.sum(3) / ops.convert(ops.ShapeOf()(x)[2], "f32")

    assert verdict_on(parse("x: f32[n, 3, h, w]; y = Mean(x, axes=[3])"), by_height) == "wrong"


def test_a_graph_that_needs_a_square_still_gets_one():
    graph = parse("x: f32[n, h, w]; y = Tanh(MatMul(x, x))")
    assert verdict_on(graph, right) == "right"
