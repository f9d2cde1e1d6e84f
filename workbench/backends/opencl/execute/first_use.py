"""The first-use check: no candidate runs on a device that it was not tried on, until it passes.

It comes when a plan is loaded. The kernels are built by then, so a node that is small enough is
checked with the very kernel that will run, and nothing is built twice.
"""

from __future__ import annotations

import hashlib
import marshal
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from workbench.backends.opencl.codegen.formulas import Bindings
from workbench.backends.opencl.codegen.sizes import varies
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.programs import BuildError
from workbench.backends.opencl.driver.verdicts import StoredVerdicts, is_tried
from workbench.backends.opencl.execute.binding import GroupTooLarge, LoadedPlan
from workbench.backends.opencl.execute.spot_check import spot_check
from workbench.backends.opencl.execute.watchdog import TOO_LONG
from workbench.backends.opencl.lowered_ops import anchor_of
from workbench.backends.opencl.plan.candidates import CANDIDATES, Candidate, Selection
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.plan.plan import Binder, Plan
from workbench.backends.opencl.plan.selection import Selector
from workbench.backends.opencl.plan.small_case import bulk
from workbench.backends.opencl.plan.vetting import KernelCheck, Vetting, use_of
from workbench.ir import DeviceError, Graph


class Use(NamedTuple):
    """A candidate at work on one node."""

    candidate: Candidate
    kernel: Kernel
    selection: Selection

    @staticmethod
    def of(kernel: Kernel) -> Use | None:
        """None for a copy, and for a kernel that the user has edited."""
        selection = kernel.selection
        if not (selection and selection.choice) or kernel.replacement:
            return None
        if kernel.candidate != selection.choice.name:
            return None
        return Use(CANDIDATES[type(selection.site.op)][kernel.candidate], kernel, selection)

    @property
    def key(self) -> tuple[str, str]:
        return self.candidate.name, use_of(self.selection.site.op, self.selection.types)

    @property
    def is_chosen(self) -> bool:
        return self.selection.chosen_by == "user"

    @property
    def stored_key(self) -> str:
        """The file is keyed by the text of our own candidates. A user's is told by its own."""
        if self.candidate.is_built_in:
            return " ".join(self.key)
        code = marshal.dumps(getattr(self.candidate.lower, "__code__", None), 2)
        text = repr((self.kernel.source, self.kernel.group)).encode()
        return " ".join([*self.key, hashlib.sha256(code + text).hexdigest()[:20]])

    def checked(self, device: Device, vetting: Vetting) -> KernelCheck:
        """Run the check now. The kernel's sizes must be those of one call."""
        assert self.selection.choice
        seen = vetting.limited(self.candidate.name, self.selection.site.device)
        site = replace(self.selection.site, options=self.selection.choice.options, device=seen)
        try:
            found = spot_check(self.candidate, site, self.kernel.node, device)
        except BuildError as error:
            return self.unbuilt(error)
        except GroupTooLarge:
            raise
        except DeviceError as error:
            return KernelCheck(*self.key, "not launched", str(error).rstrip("."))
        if found.verdict == "wrong":
            return KernelCheck(*self.key, "wrong", f"it gave wrong values, {found.summary}")
        return KernelCheck(*self.key, "right" if found.ok else "not checked", found.summary)

    def unbuilt(self, error: BuildError) -> KernelCheck:
        first = re.search(r"error: .*|\S.*", error.log[max(error.log.find("error: "), 0) :])
        detail = f"it did not build, {first[0].strip():.200}" if first else "it did not build"
        return KernelCheck(*self.key, "not built", detail, error.log)


def stored_vetting(device: Device) -> Vetting:
    """With those of our own candidates set aside that have failed on `device` before."""
    stored = {} if is_tried(device) else StoredVerdicts(device).read()
    ours = (each for key, each in stored.items() if key == f"{each.candidate} {each.use}")
    return Vetting({(each.candidate, each.use): each for each in ours if each.is_failure})


def untried_uses(kernels: Iterable[Kernel], device: Device) -> list[Use]:
    """On a device that we have tried, only users' own candidates are new."""
    trusts_ours = is_tried(device)
    uses = filter(None, map(Use.of, kernels))
    return [use for use in uses if not (trusts_ours and use.candidate.is_built_in)]


def may_lose_a_node(graph: Graph, selector: Selector, device: Device) -> bool:
    """Whether all candidates for some node are untried, so that the check could leave it none."""
    if not is_tried(device):
        return True
    ops = {type(op): op for op, _ in map(anchor_of, graph.order)}.values()
    competing = filter(None, map(selector.candidates, ops))
    return any(not any(each.is_built_in for each in candidates) for candidates in competing)


def awaits_check(kernels: Iterable[Kernel], device: Device) -> bool:
    """Whether one of `kernels` has yet to be checked, or has failed."""
    stored = StoredVerdicts(device).read()
    firsts = {use.key: use for use in reversed(untried_uses(kernels, device))}
    findings = (stored.get(use.stored_key) for use in firsts.values())
    return any(finding is None or finding.is_failure for finding in findings)


def vetted(
    load: Callable[[], LoadedPlan],
    plan: Plan,
    bindings: Bindings,
    selector: Selector,
    device: Device,
) -> LoadedPlan | None:
    """The loaded plan, or None if `selector` has learnt something that calls for another plan."""
    vetting, uses = selector.vetting, untried_uses(plan.kernels, device)
    try:
        loaded = load()
        uses += _set_aside_too_long(loaded, bindings, vetting)
        _check_all([use for use in uses if _is_open(use, vetting)], bindings, vetting, device)
    except GroupTooLarge as error:
        _limit_groups(error, selector)
        return None
    except BuildError as error:
        culprits = (use for use in uses if use.kernel.source == error.kernel.source)
        if (use := next(culprits, None)) is None or use.is_chosen:
            raise
        vetting.note(finding := use.unbuilt(error))
        StoredVerdicts(device).add({use.stored_key: finding})
        return None
    has_failed = any(use.key in vetting.set_aside and not use.is_chosen for use in uses)
    return None if has_failed else loaded


def _set_aside_too_long(loaded: LoadedPlan, bindings: Bindings, vetting: Vetting) -> list[Use]:
    """Only with fixed shapes: they are loaded while compiling, when the host can take a node."""
    if not loaded.watchdog or any(varies(*view.shape) for view in loaded.plan.inputs):
        return []
    uses = list(filter(None, map(Use.of, loaded.watchdog.hopeless(bindings))))
    for use in uses:
        vetting.note(KernelCheck(*use.key, "not launched", TOO_LONG))
    return uses


def _is_open(use: Use, vetting: Vetting) -> bool:
    """A node that showed nothing, such as an empty one, leaves the question to a later node."""
    finding = vetting.findings.get(use.key)
    return finding is None or finding.verdict == "not checked"


def _check_all(uses: list[Use], bindings: Bindings, vetting: Vetting, device: Device) -> None:
    if not uses:
        return
    file, binder = StoredVerdicts(device), Binder(bindings)
    stored, by_key = file.read(), dict[tuple[str, str], list[Use]]()
    for use in uses:
        by_key.setdefault(use.key, []).append(use)
    pending = []
    for same in by_key.values():
        known = stored.get(same[0].stored_key)
        if known and known.is_failure and not same[0].candidate.is_built_in:
            known = None  # The fix may be where no key can see it, as in the op's `evaluate`.
        if known and known.verdict != "not checked":
            vetting.note(known)
            continue
        bound = filter(None, (Use.of(binder.kernel(use.kernel)) for use in same))
        use = min(bound, key=lambda each: _unsuitability(bulk(each.selection.site)))
        if known and stored.get(_with_shapes(same[0].stored_key, use)):
            vetting.note(known)
        else:
            pending.append((same[0].stored_key, use))
    for key, use in _with_progress(pending, device) if pending else ():
        vetting.note(finding := use.checked(device, vetting))
        if finding.verdict == "not checked":
            file.add({key: finding, _with_shapes(key, use): finding})
        elif finding.verdict != "not launched":  # The device may only have been short of memory.
            file.add({key: finding})


def _with_shapes(key: str, use: Use) -> str:
    return f"{key} {[list(map(int, tensor.shape)) for tensor in use.selection.site.inputs]}"


def _unsuitability(bulk: float) -> tuple[bool, float]:
    """The best node to check is the largest that is small, or else the smallest."""
    return bulk > 1, bulk if bulk > 1 else -bulk


def _with_progress(pending: list[tuple[str, Use]], device: Device) -> Iterable[tuple[str, Use]]:
    from tqdm.auto import tqdm  # slow to import

    label = f"Checking kernels, once for {device.real.name}"
    bar: Iterable[tuple[str, Use]] = tqdm(pending, label, leave=False, disable=None, unit="kernel")
    return bar


def _limit_groups(error: GroupTooLarge, selector: Selector) -> None:
    """From now on the kernel's candidate sees a device that allows no more than the kernel does."""
    kernel, limits = error.kernel, selector.vetting.group_limits
    choice = kernel.selection and kernel.selection.choice
    name = choice.name if choice else kernel.candidate
    if kernel.replacement or limits.get(name, error.limit + 1) <= error.limit:
        raise error
    limits[name] = error.limit
