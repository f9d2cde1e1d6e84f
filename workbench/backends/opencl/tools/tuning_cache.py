"""What the tuner chose, kept between processes by device, driver, kernel source and problem."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping

from workbench.backends.opencl.codegen.sizes import varies
from workbench.backends.opencl.codegen.source import source_hash
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.driver.disk_cache import CacheFile, device_key
from workbench.backends.opencl.plan.candidates import Choice, Site

VERSION = 1


class TuningCache:
    """One file for each device and target. A file that is damaged or stale counts as empty."""

    def __init__(self, device: DeviceInfo, target: str) -> None:
        self.file = CacheFile("tuning", ".json", device, target=target)
        self._identity = device_key(device) | {"target": target}
        self._choices = self._read()

    @property
    def cache_key(self) -> Mapping[str, Choice]:
        return self._choices

    def lookup(self, site: Site) -> Choice | None:
        return self._choices.get(problem_of(site)) if self._choices else None

    def save(self, choices: Mapping[str, Choice]) -> None:
        """Add to the file, keeping what other processes have put there meanwhile."""
        self._choices = {**self._choices, **self._read(), **choices}
        stored = {
            "version": VERSION,
            **self._identity,
            "source": source_hash(),
            "choices": {
                problem: {"kernel": choice.name, "options": dict(choice.options)}
                for problem, choice in self._choices.items()
            },
        }
        self.file.write(json.dumps(stored, indent=1).encode())

    def _read(self) -> dict[str, Choice]:
        try:
            stored = json.loads(self.file.read())
            if (stored["version"], stored["source"]) != (VERSION, source_hash()):
                return {}
            return {
                problem: Choice(
                    entry["kernel"], {k: _frozen(v) for k, v in entry["options"].items()}
                )
                for problem, entry in stored["choices"].items()
            }
        except (ValueError, LookupError, TypeError, AttributeError):
            return {}


def problem_of(site: Site) -> str:
    """All that a candidate's speed depends on. A choice holds for every symbolic extent."""
    operands = ", ".join(map(_described, (*site.inputs, *site.epilogue.tensors)))
    epilogue = "".join(f" + {step.op.label}" for step in site.epilogue.steps)
    op = site.op.label if site.op.bodies else repr(site.op)
    return f"{op}{epilogue}: {operands} -> {', '.join(map(_described, site.outputs))}"


def _described(tensor: TensorView) -> str:
    def listed(sizes: Iterable[int]) -> str:
        return ",".join("?" if varies(size) else str(size) for size in sizes)

    kind = "constant " if tensor.is_constant else ""
    strides = "" if tensor.is_contiguous else f" strides {listed(tensor.strides)}"
    block = f" block {tensor.block}" if tensor.block else ""
    return f"{kind}{tensor.dtype}[{listed(tensor.shape)}]{strides}{block}"


def _frozen(value: object) -> object:
    """JSON gives a list where an option had a tuple."""
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
