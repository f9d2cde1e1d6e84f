"""docs/ngraph.md maps everything that nGraph has, to names that exist."""

import re
from pathlib import Path

import pytest

from tests.ngraph.op_lists import CORE_OPS, FUSED_OPS, PASSES
from workbench import ops
from workbench.formats.ngraph.mapping import READERS
from workbench.ir import tools
from workbench.passes import LIBRARY

PAGE = (Path(__file__).parents[2] / "docs" / "ngraph.md").read_text(encoding="utf-8")


def table(heading):
    """From each of nGraph's names in a section's table to our names beside it."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = [line.split("|") for line in section.splitlines() if line.startswith("| ")][1:]
    return {name.strip(): re.findall(r"`(\w+)`", r[2]) for r in rows for name in r[1].split(",")}


def test_the_lists_have_ngraphs_lengths():
    assert [len(set(names)) for names in (CORE_OPS, FUSED_OPS, PASSES)] == [106, 22, 30]


def test_every_op_has_a_builder_and_a_reader():
    assert {name for name, ours in table("Ops").items() if ours} == {*CORE_OPS, *FUSED_OPS}
    assert {*CORE_OPS, *FUSED_OPS} - set(READERS) == {"GetOutputElement", "Result"}  # mere edges


def test_every_pass_has_a_row():
    assert set(PASSES) <= set(table("Passes"))


@pytest.mark.parametrize(
    ("heading", "known"),
    [
        ("Ops", ops.__all__),
        ("Builders", ops.__all__),
        ("Graph tools", dir(tools)),
        ("Passes", LIBRARY),
    ],
    ids=["ops", "builders", "tools", "passes"],
)
def test_our_names_exist(heading, known):
    named = {name for ours in table(heading).values() for name in ours}
    assert named
    assert named <= set(known)
