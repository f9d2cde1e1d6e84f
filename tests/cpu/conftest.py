from dataclasses import replace

import pytest

from tests.cpu.cases import Cases
from tests.support import require
from workbench.backends.opencl.driver import discovery

# Any runtime compiles any width, so one machine can stand in for the others.
MACHINES = [
    pytest.param(("", 16, 2), id="avx512"),
    pytest.param(("Portable", 8, 3), id="pocl-avx2-3-cores"),
    pytest.param(("", 4, 7), id="neon-7-cores", marks=pytest.mark.long),
    pytest.param(("", 8, 64), id="avx2-64-cores", marks=pytest.mark.long),
    pytest.param(("Portable", 16, 1), id="pocl-avx512-1-core", marks=pytest.mark.long),
]


def cpu_device(platform=""):
    found = [d for d in discovery.list_devices() if d.kind == "cpu" and platform in d.platform]
    return require(found, f"a {platform} OpenCL runtime for the CPU")[0]


@pytest.fixture(params=MACHINES)
def cases(request):
    """Cases for each kind of machine."""
    platform, width, cores = request.param
    return Cases(replace(cpu_device(platform), vector_width=width, compute_units=cores))


@pytest.fixture
def local_cases():
    """Cases for this machine alone."""
    return Cases(cpu_device())
