"""`wb.compare` on decoders."""

import json

import numpy as np
import pytest

import workbench as wb
from tests.decoding.models import PROMPT, TINY
from workbench import ops
from workbench.cli.main import main

RIGHT = TINY.concat_form()


def planted(place, factor):
    def edit(name, x):
        return ops.Multiply()(x, np.float32(factor), name="fault") if name == place else x

    return TINY.concat_form(edit=edit)


def first_difference(graph):
    tokens = wb.Decoder(graph, backend="interpreter").generate([PROMPT], 32)[0]
    return int(np.flatnonzero(tokens != TINY.greedy(PROMPT, 32))[0])


def test_the_same_model_gives_the_same_tokens():
    report = wb.compare(wb.optimize(RIGHT), [PROMPT], reference=RIGHT, tokens=10)
    assert report.first_bad_token is None and not report.verdicts.wrong
    assert report.generation.tokens.tolist() == [TINY.greedy(PROMPT, 10)]
    assert "Both generate the same 10 tokens" in repr(report)


@pytest.mark.parametrize(("place", "layer"), [("hidden0", "layer 0"), ("past_value1", "layer 1")])
def test_the_token_and_the_layer_of_a_fault_are_found(place, layer):
    """The second fault is in how the cache is read, which a prompt never does."""
    wrong = planted(place, 0.8)
    feed = wb.Decoder(RIGHT, backend="interpreter").inputs_for([PROMPT])
    report = wb.compare(wrong, feed, reference=RIGHT)
    assert report.first_bad_token == first_difference(wrong)
    assert (
        report.generation.parting.reference_token == TINY.greedy(PROMPT, 32)[report.first_bad_token]
    )
    assert "fault" in [node.name for node in report.first_bad.nodes]
    assert f"The fault is in {layer}" in repr(report)


def test_a_fault_that_changes_no_token_is_still_wrong():
    report = wb.compare(planted("past_key0", 1.01), [PROMPT], reference=RIGHT, tokens=4)
    assert report.first_bad_token is None and report.generation.layer == "layer 0"
    assert report.verdicts.wrong


def test_a_decoder_is_compared_with_the_interpreter():
    report = wb.compare(wb.Decoder(RIGHT), np.array([PROMPT]), tokens=5)
    assert report.generation.tokens.tolist() == [TINY.greedy(PROMPT, 5)]
    assert report.verdicts.right and not report.verdicts.wrong


def test_inputs_with_a_cache_are_one_call():
    decoder = wb.Decoder(RIGHT, backend="interpreter")
    decoder([PROMPT])
    feed, wrong = decoder.inputs_for([[4]]), planted("past_key1", 0.5)
    report = wb.compare(wrong, feed, reference=RIGHT)
    assert report.generation is None and report.first_bad
    with pytest.raises(wb.WorkbenchError, match="an empty cache"):
        wb.compare(wrong, feed, reference=RIGHT, tokens=4)


def test_the_command_reports_the_token(tmp_path, capsys):
    wrong = planted("hidden1", 0.5)
    wb.save(wrong, tmp_path / "wrong.onnx")
    wb.save(RIGHT, tmp_path / "right.onnx")
    np.savez(tmp_path / "prompt.npz", input_ids=[PROMPT])
    files = [str(tmp_path / name) for name in ("wrong.onnx", "right.onnx", "prompt.npz")]
    assert main(["compare", *files[:2], "--inputs", files[2], "--json"]) == 1
    found = json.loads(capsys.readouterr().out)["generation"]
    assert (found["first_different"], found["layer"]) == (first_difference(wrong), "layer 1")
