import functools

import pytest


@pytest.fixture(scope="module")
def capped():
    """Calls a function in a process that has caps on memory and time."""
    from tests.robustness.capped import capped_process, run_capped

    with capped_process() as process:
        yield functools.partial(run_capped, process)
