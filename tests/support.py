"""What tests of every area use."""

import os
from pathlib import Path

import pytest

DATA = Path(__file__).parent / "data"


def require(found, what):
    """Pass on `found`. If it is missing, skip for a user, but fail in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is needed")
    return found
