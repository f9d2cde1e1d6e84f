"""The manual's examples run, and its links lead to headings that exist."""

import argparse
import re
import shlex
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.decoding.models import NO_POSITIONS
from workbench.cache import settings
from workbench.cli import bench
from workbench.ir import Op
from workbench.rewrite.registry import USER_DEFINITIONS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# On these pages every block marked `python` runs, in order; a fragment is marked `py`.
# On the others, only the first block does.
RUN_WHOLE = {
    *("architecture", "checking", "distributed", "files", "finding", "hybrid", "ir", "limits"),
    *("ngraph", "onnx", "ops", "passes", "quantization", "training", "writing-passes"),
}

TEXT_MODEL = """
    <ir_version: 8, opset_import: ["" : 17]>
    encoder (int64[batch, length] input_ids, int64[batch, length] attention_mask,
             int64[batch, length] token_type_ids) => (float[batch, length, 2] hidden)
    <float[3, 2] table = {0.5, -1, 2, 0.25, -3, 1}, float[2, 2] weights = {1, 2, -1, 0.5},
     float[2] scale = {1, 2}>
    {
        kept = Mul(input_ids, attention_mask)
        rows = Add(kept, token_type_ids)
        embedded = Gather(table, rows)
        dense = MatMul(embedded, weights)
        hidden = LayerNormalization<axis = -1>(dense, scale)
    }
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), flags=re.S | re.M)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.S | re.M)


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """A current folder with the files that examples open. What they define is forgotten after."""
    monkeypatch.chdir(tmp_path)
    model = onnx.parser.parse_model(TEXT_MODEL)
    dense, norm = model.graph.node[-2:]
    dense.output[0] = norm.input[0] = "/encoder/layer.2/output/dense/MatMul_output_0"
    onnx.save(model, "model.onnx")
    onnx.save(model, "before.onnx")
    norm.attribute.append(onnx.helper.make_attribute("epsilon", 0.5))
    onnx.save(model, "after.onnx")
    onnx.save(NO_POSITIONS.grouped_query_form(), "decoder.onnx")
    # The engines get this model right, so reducing it needs a stand-in for one with a fault.
    monkeypatch.setattr(
        "workbench.reduction.disagrees",
        lambda engine: lambda graph, inputs: "MatMul" in graph.op_counts(),
    )
    with (
        mock.patch.dict(USER_DEFINITIONS),
        mock.patch.dict(Op.registry),
        mock.patch.dict(Op.user_registry),
    ):
        yield tmp_path


def readers_names(source):
    """What an example may take for granted: the reader's own model, and inputs for it."""
    ids, mask, types = inputs = list(np.array([[[0, 1, 2]], [[1, 1, 1]], [[0, 0, 0]]]))
    names = {"__name__": "__main__", "ids": ids, "mask": mask, "types": types, "inputs": inputs}
    if "import workbench as wb" not in source:
        graph = wb.load("model.onnx", shapes={"input_ids": ids.shape})
        names |= {"wb": wb, "graph": graph}
    return names


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_examples_run(page, readers_folder, monkeypatch):
    examples = blocks(page, "python")
    if ".tune(" in examples[0]:  # its choices must not reach the cache of whoever runs the tests
        monkeypatch.setattr(settings, "cache_folder", lambda: readers_folder)
    names = readers_names(examples[0])
    for number, example in enumerate(examples if page.stem in RUN_WHOLE else examples[:1], 1):
        exec(compile(example, f"<example {number} of {page.name}>", "exec"), names)


def test_the_opening_commands_of_the_benchmark_page_parse():
    """Running them starts a process for each engine, which tests/bench covers."""
    parser = argparse.ArgumentParser()
    bench.add_arguments(parser)
    commands = blocks(ROOT / "docs" / "bench.md", "sh")[0].splitlines()
    assert commands
    for command in commands:
        words = shlex.split(command, comments=True)
        assert words[:2] == ["workbench", "bench"]
        parser.parse_args(words[2:])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_headings(page):
    links = re.findall(r"\]\((?!http)([^)#\s]*)#([^)\s]+)\)", prose(page))
    lost = [
        f"{path}#{anchor}"
        for path, anchor in links
        if anchor not in anchors(page.parent / path if path else page)
    ]
    assert lost == []
