"""For pytest. The tutorial on PyTorch is skipped without that extra, except in CI."""

import importlib.util
import os

import pytest


def pytest_collection_modifyitems(items):
    if not (os.environ.get("CI") or all(map(importlib.util.find_spec, ("torch", "onnxscript")))):
        for item in (item for item in items if item.path.name.endswith("_pytorch.ipynb")):
            item.add_marker(pytest.mark.skip(reason="PyTorch is needed"))
