"""Where a module reads a size or a tensor's value into Python, which an export then fixes.

Under TorchScript's tracer a size is a tensor, so `int(x.shape[1])` and `if x.shape[1] > 4` can be
seen, and be given another result.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from workbench.formats.pytorch.calling import (
    Arguments,
    Leaves,
    evaluating,
    leaves_of,
    module_frames,
)
from workbench.ir.locations import Location, is_inside_torch, location_of_frames

_READERS = frozenset({"__bool__", "__int__", "__index__", "__float__", "__len__", "item"})


class Read(NamedTuple):
    location: Location
    value: bool | int | float


class Traced(NamedTuple):
    """`outputs` is None if the module failed."""

    reads: list[Read]
    outputs: Leaves | None


def traced(
    module: torch.nn.Module,
    arguments: Arguments,
    result: Callable[[Read], Any] = lambda read: read.value,
) -> Traced:
    """One run, in which each read gives `result(read)`."""
    watcher, outputs = _Watcher(result), []

    class Call(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.module = module  # or the tracer refuses its weights

        def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
            given = dict(zip(arguments.leaves, tensors, strict=True))
            with watcher:
                outputs.append(arguments.changed(lambda name, _: given[name]).given_to(module))
            return torch.zeros(())

    with evaluating(module), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        try:
            torch.jit.trace(Call(), tuple(arguments.leaves.values()), check_trace=False)
        except Exception:  # of any kind: it is the user's code, on values that it did not expect
            return Traced(watcher.reads, None)
    return Traced(watcher.reads, leaves_of(outputs[0]))


class _Watcher(torch.overrides.TorchFunctionMode):
    def __init__(self, result: Callable[[Read], Any]) -> None:
        super().__init__()
        self._result = result
        self.reads: list[Read] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        value = func(*args, **kwargs or {})
        if getattr(func, "__name__", "") not in _READERS:
            return value
        frames, caller = module_frames(), sys._getframe(1)
        is_torchs = func.__name__ != "__len__" and is_inside_torch(caller.f_code.co_filename)
        if is_torchs or not (location := location_of_frames(frames)):
            return value
        plain = int(value) if isinstance(value, torch.Tensor) else value
        self.reads.append(read := Read(location, plain))
        return type(plain)(self._result(read))
