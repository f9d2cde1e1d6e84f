"""Running one candidate on a small case, beside the interpreter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from workbench.backends.opencl.codegen.formulas import Bindings
from workbench.backends.opencl.codegen.sizes import value_of
from workbench.backends.opencl.codegen.tensors import Storage, TensorView
from workbench.backends.opencl.driver import memory
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.execute.binding import BoundPlan, LoadedPlan
from workbench.backends.opencl.execute.kernel_objects import KernelObjects
from workbench.backends.opencl.plan.candidates import Candidate, Declined, Site
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.plan.plan import Plan
from workbench.backends.opencl.plan.selection import lower
from workbench.backends.opencl.plan.small_case import bulk, operands_of, reference_graph, shrunk
from workbench.ir import DType, Graph, Node, RunError, evaluate_graph
from workbench.numerics import (
    KERNEL,
    Agreement,
    Verdict,
    agreement,
    quantized_types,
    rounding_step,
    says_nothing,
)
from workbench.numerics.noise import kernel_opinion

_MOST_BULK = 16  # of a node that cannot be shrunk
_UNWRITTEN = 0xFF  # a NaN in every float

# The ranges of floats and of integers. The later ones suit more ops: any index, any divisor.
_RANGES: Sequence[tuple[tuple[float, float], tuple[int, int]]]
_RANGES = (((-1, 1), (0, 16)), ((-1, 1), (0, 2)), ((0.25, 1), (1, 2)), ((-1, 1), (0, 1)))

_Contents = dict[Storage, np.ndarray]


def spot_check(candidate: Candidate, site: Site, node: Node, device: Device) -> Agreement:
    """The verdict on a candidate that accepts `site`, whose sizes are those of one call.

    A kernel that does not build or start raises a `DeviceError`.
    """
    if site.op.effectful or not site.op.can_evaluate:
        return _not_checked("the interpreter has no values to compare with")
    entries = _entries(candidate, site, node)
    site = shrunk(site, lambda smaller: _entries(candidate, smaller, node) == entries)
    if bulk(site) > _MOST_BULK:
        return _not_checked("the node could not be made small")
    reference = reference_graph(site)
    found = _not_checked("no made-up operands suit the op")
    for contents in _made_up(site):
        operands = [_elements(tensor, contents) for tensor in operands_of(site)]
        try:
            expected = evaluate_graph(reference, operands)
        except Exception:  # A user's `evaluate` may refuse made-up data in any way.
            continue
        if all(map(says_nothing, expected)):
            continue
        try:
            actual = _run(_kernels(candidate, site, node), site, contents, device)
        except RunError as error:
            return Agreement(Verdict.WRONG, np.inf, f"it reported a fault on valid data: {error}")
        found = _judged(actual, expected, reference, operands)
        if found.verdict is not Verdict.NOT_CHECKED:
            break
    return found


def _not_checked(reason: str) -> Agreement:
    return Agreement(Verdict.NOT_CHECKED, 0.0, reason)


def _kernels(candidate: Candidate, site: Site, node: Node) -> list[Kernel]:
    outcome = lower(candidate, replace(site, space={}, copies=[]), node)
    return [] if isinstance(outcome, Declined) else outcome


def _entries(candidate: Candidate, site: Site, node: Node) -> set[str]:
    """A smaller case serves only if it runs the same kernels of the candidate."""
    try:
        kernels = _kernels(candidate, site, node)
    except Exception:  # A user's candidate may count on the shapes of their model.
        return set()
    return {kernel.name for kernel in kernels if kernel.candidate == candidate.name}


def _made_up(site: Site) -> Iterator[_Contents]:
    """The content of each operand's buffer, but for those that are known."""
    generator = np.random.default_rng(0)
    unknown = {x.storage: x.dtype for x in operands_of(site) if x.storage.load is None}
    for floats, integers in _RANGES:
        contents = {}
        for storage, dtype in unknown.items():
            count = value_of(storage.nbytes) // dtype.itemsize
            if dtype.is_float:
                values = generator.uniform(*floats, count)
            elif dtype in (DType.i8, DType.u8) and integers == _RANGES[0][1]:  # quantized data
                values = generator.integers(*dtype.limits, count, endpoint=True)
            else:
                values = generator.integers(*integers, count) % (2 if dtype is DType.bool else 16)
            contents[storage] = values.astype(dtype.numpy)
        yield contents


def _elements(tensor: TensorView, contents: _Contents) -> np.ndarray:
    load = tensor.storage.load
    return _plain(tensor).read_from(load() if load else contents[tensor.storage])


def _plain(tensor: TensorView) -> TensorView:
    shape, strides = (tuple(map(value_of, sizes)) for sizes in (tensor.shape, tensor.strides))
    return replace(tensor, shape=shape, strides=strides, offset=value_of(tensor.offset))


def _run(
    kernels: Sequence[Kernel], site: Site, contents: _Contents, device: Device
) -> list[np.ndarray]:
    tensors = {x.storage: x for x in (*operands_of(site), *site.outputs) if x.storage.load is None}
    bindings = Bindings()
    plan = Plan.of(kernels, list(tensors.values()), (), bindings)
    with device.reporting_failures():
        buffers = {}
        for storage in tensors:
            unwritten = np.full(value_of(storage.nbytes), _UNWRITTEN, np.uint8)
            buffers[storage] = memory.upload(device, contents.get(storage, unwritten))
        loaded = LoadedPlan(plan, memory.Memory(device), KernelObjects())
        BoundPlan(loaded, bindings).run(list(buffers.values()))
        written = {s: memory.read(device, x, x.nbytes).copy() for s, x in buffers.items()}
    return [_elements(output, written) for output in site.outputs]


def _judged(
    actual: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
    reference: Graph,
    operands: Sequence[np.ndarray],
) -> Agreement:
    step, quantized = rounding_step(reference.order), quantized_types(reference.order)
    findings = []
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        found = agreement([got], [wanted], KERNEL, step=step, quantized=quantized)
        if found.verdict is Verdict.WRONG:
            found = kernel_opinion(got, wanted, reference, operands, index)
        findings.append(found)
    return max(findings, key=lambda each: (each.verdict is Verdict.WRONG, each.ok, each.error))
