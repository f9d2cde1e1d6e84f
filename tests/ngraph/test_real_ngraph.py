"""Intel's own nGraph reads what we write, and agrees on the values.

WORKBENCH_NGRAPH_PYTHON names a Python 3.7 that has `ngraph-core` 0.22 or 0.26.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.ngraph import gallery
from tests.ngraph.cases import CASES, assert_same, load_case
from tests.support import require

pytestmark = pytest.mark.long
RUNNABLE = gallery.NGRAPH_OPS | gallery.LOWERED


def ask_ngraph(graph, path, inputs=None):
    python = require(os.environ.get("WORKBENCH_NGRAPH_PYTHON"), "WORKBENCH_NGRAPH_PYTHON")
    wb.save(graph, path)
    if inputs is not None:
        np.savez(path.with_suffix(".npz"), *inputs)
    script = Path(__file__).with_name("real_ngraph.py")
    answer = subprocess.run([python, script, path], capture_output=True, text=True, check=True)
    assert answer.stdout.split()[-1] == ("read" if inputs is None else "ran"), answer.stderr
    return None if inputs is None else list(np.load(path.with_suffix(".out.npz")).values())


@pytest.mark.parametrize("name", CASES)
def test_ngraph_agrees_on_a_case_that_we_wrote_again(name, tmp_path):
    graph, inputs, expected = load_case(name)
    assert_same(ask_ngraph(graph, tmp_path / "case.json", inputs), expected)


@pytest.mark.parametrize("name", RUNNABLE)
def test_ngraph_agrees_with_numpy_on_our_graphs(name, tmp_path):
    example = RUNNABLE[name]
    assert_same(ask_ngraph(example.graph, tmp_path / "case.json", example.inputs), example.outputs)


@pytest.mark.parametrize("name", gallery.BEYOND_NGRAPHS_INTERPRETER)
def test_ngraph_reads_what_its_interpreter_cannot_run(name, tmp_path):
    ask_ngraph(gallery.EXAMPLES[name].graph, tmp_path / "case.json")
