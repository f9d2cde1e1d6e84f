"""The test device, dressed in the limits of real GPUs so that it is given their kernels."""

from dataclasses import replace

import workbench as wb
from tests.support import require
from workbench.backends.opencl import OpenCLBackend
from workbench.backends.opencl.codegen.formulas import Bindings
from workbench.backends.opencl.driver.discovery import list_devices
from workbench.backends.opencl.kernels.families import load_family
from workbench.backends.opencl.plan.candidates import CANDIDATES
from workbench.backends.opencl.plan.planner import Planner
from workbench.ir import DType
from workbench.ops import BlockQuantizedMatMul
from workbench.rewrite import run_passes

TARGETS = ("intel-gpu", "gpu")
LIMITS = {
    "intel-gpu": {"compute_units": 96, "is_intel": True, "local_memory_bytes": 65536},
    "gpu": {"compute_units": 108, "is_intel": False, "local_memory_bytes": 32768},
}


def device_for(target, platform="", **limits):
    devices = [device for device in list_devices() if platform in device.platform]
    if target == "intel-gpu":
        devices = [device for device in devices if "cl_intel_subgroups" in device.extensions]
    device = require(devices, f"an OpenCL device for {target} {platform}")[0]
    return replace(device, **{"max_group_size": 256, **LIMITS[target], **limits})


def compiled(graph, target, **limits):
    return wb.compile(graph, device=device_for(target, **limits), target=target, optimize=False)


def planned(graph, target, shapes=None, **limits):
    return planned_for(graph, OpenCLBackend(device_for(target, **limits), target), shapes)


def planned_for(graph, backend, shapes=None):
    """The kernels that a compile would choose, with nothing built."""
    final = run_passes(graph, backend.passes()).graph
    bindings = Bindings(shapes or [node.type.static_shape for node in final.parameters])
    return Planner(final, backend.selector).plan(bindings).at(bindings).kernels


def candidates_of(family):
    load_family(family)
    return {
        c.name for by_name in CANDIDATES.values() for c in by_name.values() if c.family == family
    }


def float_candidates_of(family):
    """Those for models in plain f32. test_matrix_units.py has the others."""
    return candidates_of(family) & {
        name
        for op, by_name in CANDIDATES.items()
        for name, c in by_name.items()
        if op is not BlockQuantizedMatMul and (c.dtypes is None or DType.f32 in c.dtypes)
    }
