"""`wb.Decoder` against NumPy, which runs the whole text again for each token."""

import functools
import importlib.util

import numpy as np
import pytest

import workbench as wb
from tests.decoding.models import LAYERS, NO_POSITIONS, POSITIONS, PROMPT, TINY, VOCABULARY, WIDTH
from tests.support import require
from workbench import ops
from workbench.decoding.sampling import Sampler
from workbench.ir import RunError

FORMS = {
    "concat": (TINY, TINY.concat_form),
    "no names": (TINY, lambda: TINY.concat_form(named=False)),
    "one at a time": (TINY, lambda: TINY.concat_form(length=1)),
    "additive mask": (TINY, lambda: TINY.concat_form(mask_rank=4)),
    "grouped query": (NO_POSITIONS, lambda: wb.load(NO_POSITIONS.grouped_query_form())),
}
CASES = [(form, "interpreter") for form in FORMS] + [
    ("concat", "opencl"),
    ("grouped query", "opencl"),
]


@functools.cache
def _compiled(form, backend):
    return wb.Decoder(FORMS[form][1](), 24, backend)


def fresh(form="concat", backend="interpreter"):
    (decoder := _compiled(form, backend)).reset()
    return decoder


def assert_logits(logits, model, rows):
    assert logits.dtype == np.float32
    np.testing.assert_allclose(logits, [model.logits(row) for row in rows], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("form", "backend"), CASES)
def test_each_call_gives_the_logits_after_all_the_text(form, backend, rng):
    decoder, text = fresh(form, backend), rng.integers(0, VOCABULARY, (3, 12))
    for start, end in ((0, 5), (5, 6), (6, 7), (7, 12)):
        assert_logits(decoder(text[:, start:end]), FORMS[form][0], text[:, :end])
    assert decoder.length == 12 and decoder.tokens == text.tolist()
    decoder.reset()
    assert_logits(decoder(PROMPT), FORMS[form][0], [PROMPT])


@pytest.mark.parametrize(("form", "backend"), CASES)
def test_prompts_of_unequal_length_each_get_their_own_tokens(form, backend):
    decoder, prompts = fresh(form, backend), [[9], PROMPT, [4, 4, 30]]
    model = FORMS[form][0]
    assert decoder.generate(prompts, 8).tolist() == [model.greedy(row, 8) for row in prompts]
    texts = [[*row, *model.greedy(row, 8), 5, 6] for row in prompts]
    assert_logits(decoder([[5, 6]] * 3), model, texts)


def test_only_the_last_position_reaches_the_product_for_the_logits():
    graph = fresh().executable.graph
    assert graph.node("lm_head").type.shape[1:] == (1, VOCABULARY)
    assert graph.node("down1").type.shape[1] != 1


@pytest.mark.parametrize("form", ["concat", "grouped query"])
def test_nothing_is_planned_or_built_after_the_first_token(form):
    decoder = wb.Decoder(FORMS[form][1](), POSITIONS)
    decoder([PROMPT])
    executable = decoder.executable
    programs = executable.device.session.programs
    before = executable.plan_count, programs.built_count
    decoder.generate(None, decoder.room)
    decoder.reset()
    decoder.generate([PROMPT[:1]], 3)
    assert (executable.plan_count, programs.built_count) == before


def test_an_executable_a_trace_and_a_file_decode_too(tmp_path):
    graph = TINY.concat_form()
    wb.save(graph, path := tmp_path / "tiny.onnx")
    executable = wb.compile(graph, "interpreter")
    decoders = [wb.Decoder(x, backend="interpreter") for x in (wb.optimize(graph), path)]
    for decoder in (wb.Decoder(executable), *decoders):
        assert decoder.generate([PROMPT], 5).tolist() == [TINY.greedy(PROMPT, 5)]
    with pytest.raises(wb.WorkbenchError, match="compiled already"):
        wb.Decoder(executable, backend="opencl")


def test_it_decodes_on_onnx_runtime():
    require(importlib.util.find_spec("onnxruntime"), "onnxruntime")
    decoder = fresh("grouped query", "onnxruntime")
    assert decoder.generate([PROMPT], 6).tolist() == [NO_POSITIONS.greedy(PROMPT, 6)]


def test_generating_goes_on_from_the_text_and_a_stream_can_be_left():
    decoder, expected = fresh(), TINY.greedy(PROMPT, 9)
    first = decoder.generate([PROMPT], 3)
    for count, _ in enumerate(decoder.stream(None, 6), 1):
        if count == 2:
            break
    assert decoder.generate(None, 0).shape == (1, 0)
    assert (first.tolist(), decoder.generate(None, 4).tolist()) == ([expected[:3]], [expected[5:]])
    assert decoder.tokens == [PROMPT + expected]


def test_a_row_that_has_stopped_repeats_its_stop_until_all_have():
    prompts = [PROMPT, PROMPT[::-1]]
    free = [TINY.greedy(row, 12) for row in prompts]
    stops = {free[0][1], free[1][4]}
    ends = [next(n for n, token in enumerate(row) if token in stops) for row in free]
    assert ends[0] != ends[1]
    expected = [
        [row[min(n, end)] for n in range(max(ends) + 1)]
        for row, end in zip(free, ends, strict=True)
    ]
    assert fresh().generate(prompts, 12, stop=stops).tolist() == expected


def test_a_seed_repeats_its_sample():
    one, same, other = (fresh().generate([PROMPT], 12, seed=n, temperature=2.0) for n in (1, 1, 2))
    assert one.tolist() == same.tolist() != other.tolist()
    assert fresh().generate([PROMPT], 6, top_k=1).tolist() == [TINY.greedy(PROMPT, 6)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.1, 0.4, 0.2, 0.3]),
        ({"temperature": 0.5}, np.array([1, 16, 4, 9]) / 30),
        ({"top_k": 2}, [0, 4 / 7, 0, 3 / 7]),
        ({"top_p": 0.75}, [0, 4 / 9, 2 / 9, 3 / 9]),
    ],
)
def test_samples_follow_the_distribution(options, expected):
    sampler = Sampler(**dict.fromkeys(("temperature", "top_k", "top_p")) | options, seed=0)
    drawn = sampler(np.tile(np.log(np.float32([1, 4, 2, 3])), (3000, 1)))
    shares = np.bincount(drawn, minlength=4) / len(drawn)
    np.testing.assert_allclose(shares, expected, atol=0.03)
    assert ((shares == 0) == (np.array(expected) == 0)).all()


@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda d: d([[VOCABULARY]]), "Token 50 is out of range: the vocabulary has 50"),
        (lambda d: d([[1, -1]]), "Token -1 is out of range"),
        (lambda d: d([[1.5]]), "integers"),
        (lambda d: d([[[1]]]), "integers"),
        (lambda d: d("Hello"), "tokenizer"),
        (lambda d: d(np.zeros((1, 0), int)), "no token ids"),
        (lambda d: d([[1], [2]]), "holds 1 row, but got 2"),
        (lambda d: d([[1] * 19]), "cache is full: it holds 6 of 24 tokens, so 19 more"),
        (lambda d: d.generate([[1]], 18), "cache is full"),
        (lambda d: d.generate([[1]], -1), "max_new_tokens"),
        (lambda d: d.generate([[1]], 2, temperature=-1), "temperature"),
        (lambda d: d.generate([[1]], 2, top_p=0), "top_p"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(mistake, message, backend):
    decoder = fresh("concat", backend)
    decoder([PROMPT])
    with pytest.raises(wb.WorkbenchError, match=message):
        mistake(decoder)
    assert_logits(decoder([[8]]), TINY, [[*PROMPT, 8]])


@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
def test_an_interrupted_generation_is_undone(monkeypatch, backend):
    decoder = fresh("concat", backend)
    first = decoder.generate([PROMPT], 2)[0].tolist()
    left = iter(range(3))

    def choose(self, logits):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return logits.argmin(1)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Sampler, "__call__", choose)
        decoder.generate([[1, 2]], 8)
    assert_logits(decoder([[8]]), TINY, [[*PROMPT, *first, 8]])


def test_nan_logits_give_no_token():
    graph = TINY.concat_form(edit=lambda name, x: x * np.nan if name == "hidden1" else x)
    with pytest.raises(RunError, match="NaN"):
        wb.Decoder(graph, backend="interpreter").generate([PROMPT], 1)


def test_learned_positions_limit_the_length():
    decoder = wb.Decoder(TINY.concat_form(), backend="interpreter")
    assert decoder.max_length == POSITIONS
    assert_logits(decoder([[7] * POSITIONS]), TINY, [[7] * POSITIONS])
    with pytest.raises(wb.WorkbenchError, match="the model has no more positions"):
        decoder([[7]])


def _running_sum(extra=False, logits=True):
    """A recurrent model, whose state does not grow."""
    ids, state = wb.parameter("ids", "i32", ("b", "n")), wb.parameter("s", "f32", ("b", 1, WIDTH))
    sums = state + ops.CumSum(1)(ops.gather(wb.constant(TINY.weights["embedding"]), ids))
    scale = wb.parameter("knob", "f32", (1,))
    outputs = {"y": sums @ TINY.weights["head"] if logits else sums * 2, "t": sums[:, -1][:, None]}
    return wb.Graph([ids, state, *[scale] * extra], outputs)


def test_a_state_of_fixed_size_is_carried_and_reset():
    decoder, w = wb.Decoder(_running_sum(), backend="interpreter"), TINY.weights
    for _ in range(2):
        decoder.reset()
        decoder([PROMPT[:4]])
        decoder.inputs_for([[1]])
        expected = w["embedding"][PROMPT].sum(0) @ w["head"]
        np.testing.assert_allclose(decoder([PROMPT[4:]]), [expected], rtol=1e-4, atol=1e-5)
    decoder.reset()
    with pytest.raises(wb.WorkbenchError, match="cannot be told of padding"):
        decoder([[1], [2, 3]])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (wb.zoo.image_classifier, "no input holds token ids"),
        (lambda: wb.parse("ids: i64[b, n]\nreturn Gather(w, ids)", w=np.eye(4)), "no KV cache"),
        (lambda: _running_sum(extra=True), "input 'knob'"),
        (lambda: _running_sum(logits=False), "no output holds logits"),
    ],
)
def test_a_model_that_is_no_decoder_is_told_why(build, message):
    with pytest.raises(wb.WorkbenchError, match=f"is no decoder: .*{message}"):
        wb.Decoder(build(), backend="interpreter")


def test_roles_overrule_what_is_found():
    graph = TINY.concat_form(named=False)
    decoder = wb.Decoder(graph, backend="interpreter", roles={"b": "zeros"})
    assert not decoder.inputs_for([PROMPT])["b"].any()
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'mask'"):
        wb.Decoder(graph, roles={"c": "musk"})


def test_its_inputs_serve_a_plain_call_and_the_checker():
    decoder = fresh("concat", "opencl")
    decoder([PROMPT])
    feed = decoder.inputs_for([[8]])
    executable = wb.compile(decoder.graph, check=True, inputs=feed)
    assert_logits(executable(feed)[0][:, -1], TINY, [[*PROMPT, 8]])
    assert decoder.length == len(PROMPT)


@pytest.mark.parametrize(
    ("form", "backend"), [case for case in CASES if case[0] != "one at a time"]
)
def test_a_profile_has_the_prompt_and_a_token_by_layer(form, backend):
    decoder = fresh(form, backend)
    tokens = decoder.generate([PROMPT], 4)[0].tolist()
    profile = decoder.profile(iterations=2)
    prompt, token = profile.phases.values()
    assert (prompt.title, token.title) == ("A prompt of 6 tokens", "A token after 10")
    for phase, rows in ((prompt, 6), (token, 1)):
        layers = {row.label: row for row in phase.layers}
        assert list(layers)[: LAYERS + 2] == ["inputs", "layer 0", "layer 1", "logits"]
        assert layers["logits"].flops // (2 * WIDTH * VOCABULARY) == 1
        for n in range(LAYERS):  # six products of each row; the rest is less than another
            assert layers[f"layer {n}"].flops // (2 * rows * WIDTH**2) == 6
            assert layers[f"layer {n}"].bytes >= 6 * 4 * WIDTH**2
    assert (profile.bandwidth is None) == (backend == "interpreter")
    assert "layer 1" in repr(profile)
    assert_logits(decoder([[8]]), FORMS[form][0], [[*PROMPT, *tokens, 8]])


def test_an_empty_decoder_and_a_full_one_can_be_profiled():
    decoder = fresh()
    assert decoder.profile(iterations=1).phases["token"].title == "A token after 12"
    decoder.generate([PROMPT], decoder.room - len(PROMPT))
    assert decoder.profile(iterations=1).phases["token"].title == "A token after 23"


def test_a_symbol_is_set_by_its_name(tmp_path):
    wb.save(TINY.concat_form(), path := tmp_path / "tiny.onnx")
    graph = wb.load(path, shapes={"batch": 1, "input_ids": (1, "count")})
    assert [node.type.shape[0] for node in graph.parameters] == [1] * 7
    assert str(graph.node("position_ids").type) == "i64[1, count]"
    with pytest.raises(wb.WorkbenchError, match="takes a batch of 1, but got 2 rows"):
        wb.Decoder(graph, backend="interpreter")([[1], [2]])
    for shapes, message in (
        ({"bacth": 1}, "Did you mean 'batch'"),
        ({"batch": 1, "input_ids": (2, 3)}, "both 1 and 2"),
        ({"batch": (1, 2)}, "one extent"),
        ({"batch": -1}, "from 0 up"),
    ):
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.load(path, shapes=shapes)
