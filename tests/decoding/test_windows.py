"""Decoding a model whose GroupQueryAttention keeps only a window's worth of its cache."""

import numpy as np
import pytest
from onnx import helper

import workbench as wb
from tests.decoding.models import NO_POSITIONS, VOCABULARY
from workbench.ir import InputError


def with_window(**attributes):
    proto = NO_POSITIONS.grouped_query_form()
    for node in (node for node in proto.graph.node if node.op_type == "GroupQueryAttention"):
        stated = {"local_window_size": 4, **attributes}
        node.attribute.extend(helper.make_attribute(name, n) for name, n in stated.items())
    return wb.load(proto)


def test_keeping_the_whole_cache_changes_no_logit(rng):
    evicting = with_window(sliding_window_cache=1)
    decoder, exe = wb.Decoder(evicting, 16, "interpreter"), wb.compile(evicting, "interpreter")
    text, caches = rng.integers(0, VOCABULARY, (2, 11)), [np.zeros((2, 2, 4, 16), "f4")] * 4
    for start, end in (0, 3), (3, 4), (4, 5), (5, 10), (10, 11):
        logits, *caches = exe(text[:, start:end], np.ones((2, end), np.int64), *caches)
        np.testing.assert_allclose(decoder(text[:, start:end]), logits[:, -1], 1e-3, 1e-4)
    assert caches[0].shape[2] == 4
    assert decoder.inputs_for(text[:, :1])["past_key_values.0.key"].shape[2] == 11


@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
def test_an_executable_that_evicts_is_refused(backend):
    with pytest.raises(InputError, match="drops old entries from its cache"):
        wb.Decoder(wb.compile(with_window(sliding_window_cache=1), backend))
