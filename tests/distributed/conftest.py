import importlib.util
import textwrap

import pytest

from tests.support import require
from workbench import distributed
from workbench.distributed.launching import find_mpiexec


@pytest.fixture
def job(tmp_path):
    """Runs a script's text on real ranks, and gives the lines that they printed, sorted."""
    require(importlib.util.find_spec("mpi4py") and find_mpiexec(), "MPI")

    def run(text, ranks=2, arguments=()):
        script = tmp_path / "job.py"
        script.write_text(textwrap.dedent(text))
        return sorted(distributed.run(script, *arguments, ranks=ranks, timeout=200).splitlines())

    return run
