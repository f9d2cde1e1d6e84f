"""`workbench bench` on decoders, and on engines of unlike precision. No time is asserted."""

import importlib.util
import json

import numpy as np
import onnx
import pytest

from tests.bench.test_command import bench
from tests.decoding.models import DEPTH, HEADS, LAYERS, NO_POSITIONS, PROMPT, VOCABULARY, WIDTH
from tests.support import require
from workbench.bench.agreement import compare_outputs
from workbench.bench.results import EngineResult, ModelResult
from workbench.ir import DType

SIZES = {"head_size": DEPTH, "hidden_size": WIDTH, "num_hidden_layers": LAYERS}
SIZES |= {"num_attention_heads": HEADS, "num_key_value_heads": HEADS}
MODEL = {"type": "llama", "vocab_size": VOCABULARY, "context_length": 64, "eos_token_id": 2}
GENAI_CONFIG = {"model": MODEL | {"pad_token_id": 2, "decoder": SIZES}, "search": {}}


@pytest.fixture
def model(tmp_path):
    onnx.save(NO_POSITIONS.grouped_query_form(), path := tmp_path / "tiny.onnx")
    np.savez(tmp_path / "tiny.inputs.npz", input_ids=[PROMPT])
    return path


def test_every_engine_decodes_the_same_tokens(model, capsys):
    require(importlib.util.find_spec("onnxruntime_genai"), "onnxruntime-genai")
    model.with_suffix(".genai.json").write_text(json.dumps(GENAI_CONFIG))
    options = ("-b", "interpreter", "-i", 2, "--rounds", 2, "--tokens", 3, "--plain-calls")
    options += (
        "--vs",
        "onnxruntime,onnxruntime-genai",
        "--json",
        report := model.parent / "r.json",
    )

    status, text = bench(capsys, model.parent, *options)

    assert status == 0, text
    assert "A token by plain calls: " in text and "tokens are onnxruntime-genai's" in text
    [record] = json.loads(report.read_text())["models"]
    assert len(record["engines"]) == 4 and record["token_counters"]["flops"] > 0
    for engine in record["engines"].values():
        assert engine["tokens"] == [NO_POSITIONS.greedy(PROMPT, 4)]
        assert [len(engine[x]["samples"]) for x in ("latency", "token_latency")] == [2, 6]


def test_a_shape_asks_for_one_plain_call(model, capsys):
    model.with_suffix(".inputs.npz").unlink()
    shapes = [word for x in ("n=3", "all=8", "past=5", f"d={DEPTH}") for word in ("--shape", x)]
    status, text = bench(capsys, model, "-i", 0, *shapes)
    assert status == 0 and "input_ids: i64[1, 3]" in text and "One call of this decoder" in text


def test_the_ratio_is_over_peers_of_our_precision():
    def result(**precisions):
        times = {"workbench": 2.0, "onnxruntime": 4.0, "openvino": 1.0}
        engines = {x: EngineResult(precision=p, samples=[times[x]]) for x, p in precisions.items()}
        return ModelResult("", "", engines=engines)

    assert result(workbench="f32", onnxruntime="f32", openvino="bf16").ratio == 0.5
    assert result(workbench="bf16", onnxruntime="f32", openvino="bf16").ratio == 2
    assert result(workbench="bf16", onnxruntime="f32").ratio == 0.5


@pytest.mark.parametrize(
    ("noise", "narrow", "precision", "agrees"),
    [
        (0.02, (), "f32", False),
        (0.02, (), "bf16", True),
        (0.2, (), "bf16", False),
        (0.05, (DType.u8,), "f32", True),
        (0.5, (DType.u8,), "f32", False),
    ],
)
def test_lower_precision_is_judged_by_its_loss(noise, narrow, precision, agrees, rng):
    exact, change = rng.standard_normal((2, 1000), np.float32)
    outputs = {"a": [exact + noise * change], "b": [exact]}
    [pair] = compare_outputs(outputs, ["y"], 1e-3, narrow, {"a": precision})
    assert pair.ok == agrees
