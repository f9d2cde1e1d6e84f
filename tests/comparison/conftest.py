import importlib.util

import pytest

from tests.support import require


@pytest.fixture
def onnxruntime():
    require(importlib.util.find_spec("onnxruntime"), "onnxruntime")
    return "onnxruntime"
