"""What tests of every area use."""

import os
from pathlib import Path

import pytest

import workbench as wb

DATA = Path(__file__).parent / "data"


def require(found, what):
    """Pass on `found`. If it is missing, skip for a user, but fail in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is needed")
    return found


def interpret(graph, inputs):
    """The outputs of the graph as it stands, with no pass run."""
    return wb.compile(graph, "interpreter", optimize=False)(*inputs)
