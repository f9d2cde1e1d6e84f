import numpy as np
import pytest

import workbench as wb
from tests.analysis.wrong_rules import WRONG_RULES, small_bert, wrong_rule
from tests.passes.support import parse, weights
from tests.support import interpret
from workbench import ops
from workbench.analysis import check_trace, valid_inputs
from workbench.backends.peers import import_peer
from workbench.ir import InputError
from workbench.rewrite import fixed


@pytest.fixture(scope="module")
def bert():
    return small_bert()


@pytest.mark.parametrize("name", WRONG_RULES)
def test_a_wrong_rule_is_caught_at_its_own_step_and_nowhere_else(bert, name):
    trace = wb.optimize(bert, ["default", wrong_rule(name), "default"], check=True)
    assert [step.rule for step in trace.steps if not step.check.ok] == [name]
    assert trace.first_bad.rule == name


def test_right_rules_pass_and_the_drift_is_small(bert):
    trace = wb.optimize(bert, check=True)
    assert trace.first_bad is None
    assert not any(step.check.skipped for step in trace.steps)
    assert trace.passes[0].drift == 0
    assert 0 < trace.passes[-1].drift < 1e-4


def test_the_first_bad_step_tells_all_and_its_reproducer_runs_in_onnx_runtime(tmp_path):
    @wb.rule(ops.Sqrt.of(ops.Multiply.of("x", "x")))
    def root_of_square(x):
        """The root of a square is the number."""
        return x

    graph = parse("x: f32[n, 4]; t = Tanh(x); root = Sqrt(Multiply(t, t)); y = Exp(root)")
    bad = wb.optimize(graph, [root_of_square], check=True).first_bad
    for fact in ("root_of_square", "test_checking.py:", "Sqrt node 'root'", "should be"):
        assert fact in repr(bad)
    assert dict(bad.check.reproducer.op_counts()) == {"Multiply": 1, "Sqrt": 1}
    wb.save(bad.check.reproducer, tmp_path / "bad.onnx")
    session = import_peer("onnxruntime").InferenceSession(tmp_path / "bad.onnx")
    (x,) = bad.check.inputs.values()
    np.testing.assert_allclose(session.run(None, dict(bad.check.inputs))[0], abs(x), rtol=1e-6)
    np.testing.assert_array_equal(interpret(bad.check.rewritten, [x])[0], x)


def test_the_users_inputs_decide():
    @wb.rule(ops.Relu.of("x"))
    def drop_relu(x):
        return x

    graph = parse("x: f32[3]; y = Exp(Relu(x))")
    assert wb.optimize(graph, drop_relu, check=True, inputs={"x": [1, 2, 3]}).first_bad is None
    assert wb.optimize(graph, drop_relu, check=True, inputs={"x": [1, -2, 3]}).first_bad
    with pytest.raises(InputError, match="shape"):
        wb.optimize(graph, drop_relu, check=True, inputs={"x": [1, 2]})


def test_rounding_is_no_damage_even_where_terms_cancel():
    graph = parse(
        "x: f32[64, 2, 1]; y = BatchNorm(Convolution(x, w, big), one, one, big, one)",
        w=weights(2, 2, 1),
        big=np.float32([300, -500]),
        one=np.ones(2, np.float32),
    )
    trace = wb.optimize(graph, "fold_into_weights", check=True)
    assert trace.first_bad is None
    assert trace.passes[0].drift > 1e-5  # a hundred units in the last place


def test_a_rewrite_that_is_right_on_paper_but_overflows_is_wrong():
    @wb.rule(ops.Softmax.of("x"))
    def unshifted(x):
        return ops.exp(x) / ops.exp(x).sum(-1, True)

    graph = parse("x: f32[1, 2]; y = Softmax(x)")
    assert wb.optimize(graph, unshifted, check=True, inputs=[[[1, 2]]]).first_bad is None
    assert wb.optimize(graph, unshifted, check=True, inputs=[[[1, 200]]]).first_bad


@pytest.mark.parametrize(
    ("text", "build"),
    [
        ("x: i64[9]; y = Divide(Subtract(x, 4), 2)", lambda x, c: x // c),
        ("x: i64[9]; y = Divide(Add(x, 9007199254740992), 1)", lambda x, c: x + 1),
        ("x: i64[9]; y = Divide(x, 2)", lambda x, c: x % (c - c)),
        ("x: f32[n, m]; y = Divide(x, 1)", lambda x, c: x[:1]),
    ],
)
def test_wrong_integers_shapes_and_faults(text, build):
    @wb.rule(ops.Divide.of("x", fixed("c"), where=lambda op: not op.floor))
    def wrong(x, c):
        return build(x, c)

    assert wb.optimize(parse(text), wrong, check=True).first_bad.rule == "wrong"


def test_an_edit_in_place_is_checked():
    @wb.graph_pass
    def steeper(module):
        """Changes an attribute."""
        with module.edit("steeper") as edit:
            edit.update(module.node("y").id, op=ops.LeakyRelu(0.11))

    bad = wb.optimize(
        parse("x: f32[9]; y = LeakyRelu(x, alpha=0.1)"), steeper, check=True
    ).first_bad
    assert bad.rule == "steeper"
    assert "test_checking.py" in bad.location


def test_a_wrong_rule_inside_a_loop_is_named():
    @wb.rule(ops.Tanh.of("x"))
    def small_angles(x):
        return x

    x = wb.parameter("x", "f32", (4,))
    graph = wb.Graph([x], ops.loop(lambda i, going, x: (going, ops.tanh(x * 1) + 1), 3, [x]))
    assert (
        wb.optimize(graph, ["default", small_angles], check=True).first_bad.rule == "small_angles"
    )


def test_rewrites_behind_random_ops_are_checked_on_the_same_draw():
    graph = parse("r = RandomNormal(i64([5])); y = Multiply(r, Sigmoid(r))")
    trace = wb.optimize(graph, check=True)
    assert [step.check.skipped for step in trace.steps] == [None]
    assert trace.passes[-1].drift < 1e-6


def test_a_step_that_cannot_be_checked_says_why():
    (x,) = ops.Opaque("Mystery", types=((wb.ir.DType.f32, (None,)),))(wb.constant([1.0]))
    (step,) = wb.optimize(wb.Graph([], [x * ops.sigmoid(x)]), check=True).steps
    assert "Mystery" in step.check.skipped


def test_a_backends_steps_are_checked():
    executable = wb.compile(parse("x: f32[3, 4]; y = Relu(Add(MatMul(x, w), 1))", w=weights(4, 4)))
    trace = check_trace(executable)
    assert any(
        record.stop > record.start for record in trace.passes[len(wb.passes.DEFAULT_PIPELINE) :]
    )
    assert all(step.check.ok and not step.check.skipped for step in trace.steps)


def test_progress_is_reported(bert):
    heard = []
    wb.optimize(bert, "recognize_activations", check=True, progress=heard.append)
    assert heard[0] == "Running recognize_activations"
    assert heard[-1] == "Checking step 2 of 2: recognize_gelu"


def test_made_up_inputs_are_valid(bert):
    ids, mask = valid_inputs(bert, extents={"length": 50})
    assert ids.shape == (2, 50)
    assert 50 < ids.max() < 100
    assert set(mask.flat) == {0, 1}
    assert valid_inputs(parse("x: f32[9]; y = Log(x)"))[0].min() > 0
    assert valid_inputs(parse("x: i32[9]; y = Divide(7, x)"))[0].all()
    assert valid_inputs(parse("x: f32[n, 2]; y = Squeeze(x, axes=[0])"))[0].shape == (1, 2)
    with pytest.raises(InputError, match="give `inputs`"):
        valid_inputs(parse("x: i32[9]; y = Divide(x, Subtract(x, x))"))


def test_made_up_inputs_suit_a_mask_that_spans_a_cache_and_new_tokens():
    past, new, mask = (
        wb.parameter(name, "f32", ("batch", name)) for name in ("past", "new", "all")
    )
    arrays = valid_inputs(wb.Graph([past, new, mask], [wb.ops.concat([past, new], 1) * mask]))
    assert arrays[0].shape[1] + arrays[1].shape[1] == arrays[2].shape[1]
