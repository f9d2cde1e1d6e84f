import importlib.util

import pytest

from tests.support import require


@pytest.fixture(scope="session")
def nets():
    """The test modules. Only this imports torch, so that collecting tests does not."""
    require(all(map(importlib.util.find_spec, ("torch", "onnxscript"))), "PyTorch")
    from tests.pytorch import nets

    return nets
