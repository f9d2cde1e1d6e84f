"""For pytest. Tutorials that export a model are skipped without its tools, except in CI."""

import importlib.util
import os

import pytest

NEEDS = {
    "_pytorch.ipynb": ("torch", "onnxscript"),
    "_language_models.ipynb": ("torch", "transformers", "accelerate", "peft", "onnxruntime_genai"),
}


def pytest_collection_modifyitems(items):
    for ending, packages in NEEDS.items():
        if not (os.environ.get("CI") or all(map(importlib.util.find_spec, packages))):
            for item in (item for item in items if item.path.name.endswith(ending)):
                item.add_marker(pytest.mark.skip(reason=f"it needs {', '.join(packages)}"))
