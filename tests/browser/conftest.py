import importlib.util

import pytest

from tests.support import require


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """One JupyterLab, page and kernel for the whole run: they are slow to start."""
    require(importlib.util.find_spec("playwright"), "playwright")
    from tests.browser.lab import open_lab
    from tests.browser.server import find_browser

    require(find_browser(), "Chromium")
    with open_lab(tmp_path_factory.mktemp("lab")) as notebook:
        yield notebook


@pytest.fixture
def notebook(lab):
    """An empty notebook. An error in our scripts, or a request off the machine, fails the test."""
    lab.open("scratch.ipynb")
    lab.clear()
    lab.problems.clear()
    yield lab
    assert not lab.problems
