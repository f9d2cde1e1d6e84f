import numpy as np
import pytest

import workbench as wb
from tests.onnx.models import assert_same, check_model, exported, floats, model, oracle
from tests.onnx.sequence_models import PARTS, SEQUENCES, sequence_model
from tests.support import interpret, require
from workbench import ops
from workbench.runtime.backend import backend_class

GROWING = """
g (int64 n, float[1] x, float[1] w) => (float[?] y, float[?] sums) {
  y, sums = Loop<body = b (int64 i, bool c, float[?] s) => (bool go, float[?] t, float total) {
    last = ReduceMax(s)
    more = If(c) <then_branch = a () => (float[1] p) { p = Mul(last, w) },
                  else_branch = e () => (float[1] q) { q = Identity(x) }>
    t = Concat<axis=0>(s, more)
    total = ReduceSum<keepdims=0>(t)
    limit = Constant<value_float=20.>()
    go = Less(total, limit)
  }>(n, yes, x)
}""".replace("{\n  y,", "<bool yes = {1}> {\n  y,")

COLLECTING = """
g (float[n,3] x) => (float[?,?] y) <bool yes = {1}> {
  rows = SplitToSequence<keepdims=0>(x)
  count = SequenceLength(rows)
  none = SequenceEmpty()
  all = Loop<body = b (int64 i, bool c, seq(float[3]) s) => (bool go, seq(float[3]) t) {
    row = SequenceAt(rows, i)
    item = Exp(row)
    t = SequenceInsert(s, item)
    go = Identity(c)
  }>(count, yes, none)
  y = ConcatFromSequence<axis=1, new_axis=1>(all)
}"""


def loop_inputs(count):
    return [np.array(count), np.ones(1, np.float32), np.full(1, 2, np.float32)]


def test_a_loop_may_grow_its_state_stop_early_or_never_run():
    check_model(model(GROWING), *map(loop_inputs, (0, 2, 100)))


def test_a_sequence_that_a_loop_appends_to_is_a_stacked_output():
    graph = check_model(model(COLLECTING), [floats(4, 3)], [floats(1, 3)])
    assert graph.outputs[0].shape[0] == 3


@pytest.mark.parametrize(
    ("text", "inputs"), [(GROWING, loop_inputs(9)), (COLLECTING, [floats(2, 3)])]
)
def test_on_opencl(text, inputs):
    require(backend_class("opencl").devices(), "an OpenCL device")
    assert_same(wb.compile(wb.load(model(text)))(*inputs), oracle(model(text), inputs))


def test_sequences_between_tensors_leave_no_trace():
    text = """g (float[n,7] x) => (float[?,?] y) <int64 three = {3}, int64 last = {-1}> {
        parts = SplitToSequence<axis=1>(x, three)
        tail = SequenceAt(parts, last)
        fewer = SequenceErase(parts)
        more = SequenceInsert(fewer, tail, last)
        y = ConcatFromSequence<axis=-1>(more)
    }"""
    assert set(check_model(model(text), [floats(2, 7)]).op_counts()) == {"Slice", "Concat"}


SEQUENCE_INPUTS = [
    [floats(3, 5, 2), np.array([2, 0, 3]), np.array(2)],
    [floats(4, 3, 2), np.array([1, 2]), np.array(-1)],
]


@pytest.mark.parametrize("name", SEQUENCES)
def test_sequences_whose_form_only_running_tells(name):
    check_model(sequence_model(SEQUENCES[name]), *SEQUENCE_INPUTS)


def test_a_ragged_sequence_on_opencl():
    require(backend_class("opencl").devices(), "an OpenCL device")
    proto = sequence_model(SEQUENCES["growing_items"])
    executable = wb.compile(wb.load(proto))
    for inputs in SEQUENCE_INPUTS:
        assert_same(executable(*inputs), oracle(proto, inputs))


def test_a_ragged_sequence_that_leaves_the_graph_is_saved_as_it_came():
    proto = model(f"g (float[n,m] x, int64[k] sizes) => (seq(float[n,?]) parts) {{ {PARTS} }}")
    inputs = [floats(2, 3), np.array([1, 2])]
    assert_same(*(oracle(each, inputs)[0] for each in (exported(wb.load(proto)), proto)))


def test_a_loop_whose_number_and_condition_are_vectors():
    text = """g (int64[1] n, bool[1] c, float[5,4] x) => (float[] y) <int64[1] two = {2}> {
        y = Loop<body = b (int64[1] i, bool[1] going, float[] s) => (bool[1] go, float[] t) {
            go = Less(i, two) row = Gather(x, i) t = Concat<axis=0>(s, row)
        }>(n, c, x)
    }"""
    check_model(model(text, 11), [np.array([9]), np.array([True]), floats(5, 4)])


def test_a_scan_of_opset_8_may_run_backwards():
    text = """g (float[2,4] s, float[2,3,4] x) => (float[] last, float[] y) {
        last, y = Scan<num_scan_inputs=1, directions=[1],
            body = b (float[4] old, float[4] row) => (float[4] new, float[4] seen) {
                new = Add(old, row) seen = Identity(new)
            }>("", s, x)
    }"""
    check_model(model(text, 8), [floats(2, 4), floats(2, 3, 4)])


def test_optionals_between_tensors():
    text = """g (float[2] x) => (bool has, bool lacks, float[2] y) {
        some = Optional(x) none = Optional<type=float[2]>()
        has = OptionalHasElement(some) lacks = OptionalHasElement(none) y = OptionalGetElement(some)
    }"""
    check_model(model(text), [floats(2)])


def test_an_optional_that_only_one_branch_fills_is_never_taken_to_be_there():
    text = """g (float[2] x, bool c) => (bool y) {
        some = Optional(x)
        either = If(c) <
            then_branch = a () => (optional(float[2]) p) { p = Identity(some) },
            else_branch = b () => (optional(float[2]) q) { q = Optional<type=float[2]>() }>
        y = OptionalHasElement(either)
    }"""
    graph, inputs = wb.load(model(text)), [floats(2), np.array(False)]
    assert_same(oracle(exported(graph), inputs), [np.array(False)])
    with pytest.raises(wb.WorkbenchError, match="unsupported.*If"):
        wb.compile(graph, "interpreter")


def test_a_branch_that_cannot_take_the_operands_fails_only_if_it_runs():
    text = """g (bool c, float[2,3] x) => (float[2,3] y) {
        y = If(c) <then_branch = a () => (float[] p) { p = MatMul(x, x) },
                   else_branch = b () => (float[] q) { q = Neg(x) }>
    }"""
    graph, x = wb.load(model(text)), floats(2, 3)
    assert_same(wb.compile(graph, "interpreter")(False, x), [-x])
    with pytest.raises(wb.WorkbenchError, match="inner extents differ"):
        interpret(graph, [np.array(True), x])


def test_scan_axes_and_directions():
    text = """g (float[2] s, float[2,n] x, float[2] w) => (float[2] last, float[2,n] y) {
        last, y = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
                       scan_output_axes=[-1], scan_output_directions=[1],
            body = b (float[2] old, float[2] row) => (float[2] new, float[2] seen) {
                scaled = Mul(old, w) new = Add(scaled, row) seen = Identity(new)
            }>(s, x)
    }"""
    check_model(model(text), [floats(2), floats(2, 5), floats(2)])


def test_control_flow_built_by_hand():
    x, n = wb.parameter("x", "f32", ("rows", 2)), wb.parameter("n", "i64", ())
    _, running = ops.scan(lambda total, row: [total + row] * 2, [x[0] * 0], [x])
    (doubled,) = ops.loop(lambda i, going, value: [going, value * 2], n, [running])
    (chosen,) = ops.if_else(n > 2, lambda y: y, lambda y: -y, doubled)
    graph, data = wb.Graph([x, n], [chosen]), floats(4, 2)
    for count, factor in ((1, -2), (3, 8)):
        inputs, expected = [data, np.array(count)], [np.cumsum(data, 0) * factor]
        assert_same(interpret(graph, inputs), expected)
        assert_same(oracle(exported(graph), inputs), expected)


def test_the_kernels_of_a_deferred_node_name_it():
    proto = model("g (float[2, 3] x, int64[1] axes) => (float[n, m] y) { y = ReduceSum(x, axes) }")
    executable = wb.compile(wb.load(proto))
    [y] = executable(np.ones((2, 3), np.float32), [1])
    assert y.tolist() == [[3], [3]]
    assert {kernel.origins for kernel in executable.kernels} == {("y",)}
