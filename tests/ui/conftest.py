import sys
from unittest import mock

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from tests.ui.pausing import Pauses
from workbench.rewrite.registry import USER_DEFINITIONS


@pytest.fixture
def shell():
    """Runs cells in this process. What they define is forgotten afterwards."""
    main, config = sys.modules["__main__"], Config({"HistoryManager": {"enabled": False}})
    with mock.patch.dict(USER_DEFINITIONS):
        yield InteractiveShell.instance(config=config)
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main


@pytest.fixture
def pauses(monkeypatch):
    """Holds the widgets' background work, so that a test can act in the middle of it."""
    held = Pauses(monkeypatch)
    yield held
    held.finish()
