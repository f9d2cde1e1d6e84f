"""A decoder keeps its text through an interrupt, whatever its kind of cache."""

import numpy as np
import pytest

import workbench as wb
from tests.decoding.models import PROMPT, TINY, WIDTH
from workbench import ops
from workbench.decoding import context
from workbench.decoding.sampling import Sampler

EMBEDDING, HEAD = TINY.weights["embedding"], TINY.weights["head"]


def summing(window):
    """Its logits come from the sum of its last `window` embeddings, which are all that it keeps."""
    ids, past = wb.parameter("ids", "i64", ("b", "n")), wb.parameter("s", "f32", ("b", "p", WIDTH))
    kept = ops.concat([past, ops.gather(wb.constant(EMBEDDING), ids)], 1)
    kept = kept[:, -window:] if window else kept
    return wb.Graph([ids, past], {"logits": ops.Sum((1,))(kept) @ HEAD, "t": kept})


def assert_follows(decoder, text, window):
    expected = EMBEDDING[[*text, 8][-window:]].sum(0) @ HEAD
    np.testing.assert_allclose(decoder([[8]]), [expected], rtol=1e-4, atol=1e-4)


def interrupt(*arguments):
    raise KeyboardInterrupt


@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
@pytest.mark.parametrize("window", [0, 4], ids=["whole cache", "sliding cache"])
def test_what_ran_before_an_interrupt_is_undone(window, backend, monkeypatch):
    decoder = wb.Decoder(summing(window), 16, backend)
    decoder([PROMPT])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(context, "last_logits", interrupt)
        decoder([[1, 2]])
    assert_follows(decoder, PROMPT, window)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Sampler, "__call__", interrupt)
        decoder.generate([[1, 2]], 3)
    assert_follows(decoder, [*PROMPT, 8], window)


def test_a_sliding_cache_can_be_inspected_and_profiled():
    decoder = wb.Decoder(summing(4), 16, "interpreter")
    decoder([PROMPT])
    np.testing.assert_array_equal(decoder.inputs_for([[1]])["s"], [EMBEDDING[PROMPT[-4:]]])
    decoder.profile(iterations=1)
    assert_follows(decoder, PROMPT, 4)


def test_a_stream_does_not_outlive_its_text():
    decoder = wb.Decoder(summing(0), 16, "interpreter")
    next(stream := decoder.stream([PROMPT], 3))
    decoder.reset()
    with pytest.raises(wb.WorkbenchError, match="holds no text"):
        next(stream)


def test_a_recurrent_state_is_rebuilt_after_an_interrupt(monkeypatch):
    ids, state = wb.parameter("ids", "i64", ("b", "n")), wb.parameter("s", "f32", ("b", 1, WIDTH))
    total = state + ops.Sum((1,), keep_dims=True)(ops.gather(wb.constant(EMBEDDING), ids))
    graph = wb.Graph([ids, state], {"logits": total @ HEAD, "t": total})
    decoder = wb.Decoder(graph, len(PROMPT) + 3, "interpreter")
    first = decoder.generate([PROMPT], 2)[0].tolist()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(context, "last_logits", interrupt)
        decoder([[1]])
    assert_follows(decoder, [*PROMPT, *first], 0)
    assert decoder.room == 0
    assert "token" in decoder.profile(iterations=1).phases
