import sys

import pytest

import workbench as wb
from tests.analysis.wrong_rules import small_bert
from tests.passes.support import ops_of, parse
from workbench import ops
from workbench.ir import InputError, Ref, RewriteError
from workbench.rewrite import RulePass

TEXT = "x: f32[n, 2]; a = Relu(x); y = Exp(a)"


def test_a_rule_is_found_by_name_and_defining_it_again_replaces_it():
    for replacement in (ops.abs, ops.tanh):

        @wb.rule(ops.Relu.of("x"))
        def my_rule(x):
            """Something else in Relu's place."""
            return replacement(x)  # noqa: B023

        trace = wb.optimize(parse(TEXT), ["my_rule"])
        assert trace.graph["a"].op == replacement
    (step,) = trace.steps
    assert step.description == "Something else in Relu's place."
    assert step.added[0].origins == ("a",)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: 1 / 0, "ZeroDivisionError"),
        (lambda x: x[:, :1], "cannot replace it"),
        (lambda x: x.astype("f16"), "cannot replace it"),
        (lambda x: 3, "not a value"),
        (lambda x: [x, x], "2 values for 1 output"),
        (lambda x: wb.parameter("p", "f32", x.shape), "not a parameter"),
        (lambda x: ops.relu(x), "never settle"),
        (lambda x: ops.relu(ops.relu(x)), "never settle"),
        (lambda x: x.users[0].output.users[0].output.users[0].output, "cycle"),
    ],
)
def test_a_rule_that_goes_wrong_is_named_and_the_graph_stays_whole(function, cause):
    @wb.rule(ops.Relu.of("x"))
    def culprit(x):
        return function(x)

    graph = parse("x: f32[n, 2]; y = Exp(Tanh(Relu(x)))")
    text = wb.to_text(graph)
    with pytest.raises(RewriteError, match=cause) as error:
        wb.optimize(graph, [culprit])
    assert "culprit" in str(error.value)
    assert wb.to_text(graph) == text


def test_a_pass_that_goes_wrong_is_named():
    @wb.graph_pass
    def tangle(module):
        with module.edit("tangle") as edit:
            edit.update(module.node("a").id, inputs=(Ref(module.node("y").id),))

    def functional(module):
        return module.snapshot()

    with pytest.raises(RewriteError, match="tangle broke the graph.*cycle"):
        wb.optimize(parse(TEXT), [tangle])
    with pytest.raises(RewriteError, match="functional .*module.edit"):
        wb.optimize(parse(TEXT), [functional])


def test_a_skipped_pass_says_why():
    ran = []

    @wb.graph_pass(needs_static_shapes=True)
    def static_only(module):
        ran.append(module.name)

    (record,) = wb.optimize(parse(TEXT), static_only).passes
    assert record.skipped == "it needs static shapes, but Parameter node 'x' gives f32[n, 2]"
    assert not ran
    assert wb.optimize(parse("x: f32[1]; y = Exp(x)"), static_only).passes[0].skipped is None
    assert ran


def test_unknown_names_suggest_the_nearest():
    for options in ({"passes": ["fold_constant_"]}, {"skip": "fold_constant_"}):
        with pytest.raises(InputError, match="Did you mean 'fold_constants?'"):
            wb.optimize(parse(TEXT), **options)
    with pytest.raises(InputError, match="not a pass"):
        wb.optimize(parse(TEXT), [3])


def test_passes_and_single_rules_can_be_skipped_and_rerun():
    graph = small_bert(layers=1)
    assert not wb.optimize(graph, []).steps
    trace = wb.optimize(graph, skip=["fuse_attention", "recognize_gelu"])
    assert {"Softmax", "Erf", "LayerNorm"} <= ops_of(trace).keys()
    again = wb.optimize(graph, [record.definition for record in trace.passes])
    assert wb.to_text(again.graph) == wb.to_text(trace.graph)
    onward = wb.optimize(trace)
    assert onward.steps[: len(trace.steps)] == trace.steps
    assert onward.source is graph
    assert "Attention" in ops_of(onward)


def test_the_default_passes_leave_nothing_for_a_second_run():
    assert not wb.optimize(wb.optimize(small_bert()).graph).steps


def test_a_graph_deeper_than_the_stack():
    x = y = wb.parameter("x", "f32", (2, 3))
    for _ in range(sys.getrecursionlimit() + 200):
        y = ops.tanh(y.T * 1).T
    trace = wb.optimize(wb.Graph([x], [y]))
    assert ops_of(trace) == {"Tanh": sys.getrecursionlimit() + 200}


def test_a_pass_keeps_its_properties_when_one_of_its_rules_is_skipped():
    @wb.rule(ops.Exp.of("x"))
    def rough_exponential(x):
        return x + 1

    @wb.rule(ops.Tanh.of("x"))
    def rough_tanh(x):
        return x

    rules = [rough_exponential, rough_tanh]
    rough = RulePass("rough", rules, needs_static_shapes=True, changes_values=True)
    graph = parse("x: f32[4]; y = Tanh(Exp(x))")
    trace = wb.optimize(graph, rough, True, skip="rough_tanh", max_error=0.5)
    assert [step.rule for step in trace.steps] == ["rough_exponential"]
    assert trace.first_bad is None
    assert not wb.optimize(parse("x: f32[n]; y = Exp(x)"), rough, skip="rough_tanh").steps
