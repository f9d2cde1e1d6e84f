import math

import pytest


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the long sweeps")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        long = [item for item in items if item.get_closest_marker("long")]
        config.hook.pytest_deselected(items=long)
        items[:] = [item for item in items if item not in long]


@pytest.fixture(autouse=True, scope="session")
def _no_stored_results():
    """A test must not depend on earlier runs. tests/cache turns these on, in its own folder."""
    from workbench.cache import results

    results.LEAST_NODES = results.LEAST_WEIGHT_BYTES = math.inf


@pytest.fixture
def rng():
    import numpy as np

    return np.random.default_rng(0)
