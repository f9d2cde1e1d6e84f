"""What a decoder finds in the less usual forms of a model."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import workbench as wb
from tests.decoding.models import DEPTH, NO_POSITIONS, POSITIONS, PROMPT, TINY, VOCABULARY, WIDTH
from workbench import ops
from workbench.decoding.signature import find_signature

EMBEDDING, HEAD = TINY.weights["embedding"], TINY.weights["head"]


def test_a_table_of_rotations_limits_the_length():
    proto = NO_POSITIONS.grouped_query_form()
    proto.graph.initializer.append(numpy_helper.from_array(np.ones((9, DEPTH // 2), "f4"), "turn"))
    for node in (node for node in proto.graph.node if node.op_type == "GroupQueryAttention"):
        node.input.extend(["turn", "turn"])
        node.attribute.append(helper.make_attribute("do_rotary", 1))
    decoder = wb.Decoder(wb.load(proto), backend="interpreter")
    assert decoder.max_length == 9
    with pytest.raises(wb.WorkbenchError, match="the model has no more positions"):
        decoder.generate([PROMPT], 4)


def test_the_limits_are_found_inside_the_branches_of_a_merged_decoder():
    body = TINY.concat_form()
    inputs = [wb.parameter(x.name, x.dtype, x.shape) for x in body.inputs]
    choice = wb.parameter("use_cache_branch", "bool", (1,))
    outputs = ops.If(body, body)(choice, *inputs)
    graph = wb.Graph([*inputs, choice], dict(zip(body.output_names, outputs, strict=True)))
    decoder = wb.Decoder(graph, backend="interpreter")
    assert (decoder.signature.vocabulary, decoder.max_length) == (VOCABULARY, POSITIONS)
    assert decoder.generate([PROMPT], 3)[0].tolist() == TINY.greedy(PROMPT, 3)


@pytest.mark.parametrize(
    ("other", "width", "name"),
    [("router_logits", 4, "logits"), ("router_logits", 4, "y"), ("hidden", VOCABULARY - 2, "y")],
)
def test_an_earlier_output_is_not_taken_for_the_logits(other, width, name):
    ids, past = wb.parameter("ids", "i64", ("b", "n")), wb.parameter("s", "f32", ("b", "p", WIDTH))
    x = ops.gather(wb.constant(EMBEDDING), ids)
    outputs = {other: x @ HEAD[:, :width], name: x @ HEAD, "t": ops.concat([past, x], 1)}
    assert find_signature(wb.Graph([ids, past], outputs)).logits == 1


def test_padding_under_a_boolean_mask_gives_no_nan():
    ids, places = (wb.parameter(name, "i64", ("b", "n")) for name in ("ids", "positions"))
    mask = wb.parameter("mask", "bool", ("b", 1, "n", "all"))
    pasts = [wb.parameter(f"past{n}", "f32", ("b", 1, "p", WIDTH)) for n in range(2)]
    x, presents = ops.gather(wb.constant(EMBEDDING), ids)[:, None], {}
    for n, past in enumerate(pasts):
        presents[f"present{n}"] = kept = ops.concat([past, x], 2)
        x = ops.softmax(ops.select(mask, x @ kept.transpose(0, 1, 3, 2), -np.inf)) @ kept
    graph = wb.Graph([ids, places, mask, *pasts], {"logits": x[:, 0] @ HEAD} | presents)
    logits = wb.Decoder(graph, backend="interpreter")([PROMPT, [5]])
    # A lone token attends to itself, so each layer passes its embedding on.
    np.testing.assert_allclose(logits[1], EMBEDDING[5] @ HEAD, rtol=1e-4, atol=1e-5)


def test_a_cache_may_have_its_length_before_a_batch_of_another_name():
    ids = wb.parameter("ids", "i64", ("b", "n"))
    past = wb.parameter("s", "f32", ("p", "rows", WIDTH))
    kept = ops.concat([past, ops.gather(wb.constant(EMBEDDING), ids.T)], 0)
    graph = wb.Graph([ids, past], {"logits": ops.Sum((0,))(kept) @ HEAD, "t": kept})
    logits = wb.Decoder(graph, backend="interpreter")([[1, 2, 3], [4, 5, 6]])
    np.testing.assert_allclose(logits, EMBEDDING[1:7].reshape(2, 3, -1).sum(1) @ HEAD, 1e-4, 1e-5)


@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_position_of_one_number_is_that_of_the_first_new_token(shape):
    ids, start = wb.parameter("tokens", "i64", ("b", "n")), wb.parameter("start_pos", "i64", shape)
    past = wb.parameter("s", "f32", ("b", "p", WIDTH))
    places = ops.Iota("i64")(ops.ShapeOf()(ids)[1]) + start
    x = ops.gather(wb.constant(EMBEDDING), ids + places)
    graph = wb.Graph([ids, start, past], {"logits": x @ HEAD, "t": ops.concat([past, x], 1)})
    decoder = wb.Decoder(graph, backend="interpreter")
    decoder([[1, 2, 3]])
    np.testing.assert_allclose(decoder([[7, 20]]), [EMBEDDING[20 + 4] @ HEAD], 1e-4, 1e-5)
