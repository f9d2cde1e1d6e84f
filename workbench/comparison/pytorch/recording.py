"""Every tensor that a module computes in one run, with the line and the submodule that made it."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode

from workbench.comparison.judging import Judge
from workbench.comparison.pytorch.feeding import Feed, matched
from workbench.comparison.reference import Reference
from workbench.comparison.structure import Structure
from workbench.formats.pytorch.calling import as_array, evaluating, leaves_of, module_frames
from workbench.formats.pytorch.exporting import failure
from workbench.ir import DType, InputError, RunError
from workbench.ir.locations import Location, location_of_frames, users_line


@dataclass
class Record:
    """`modules` has the paths of the submodules that were running, the outermost first."""

    name: str
    array: np.ndarray
    location: Location | None = None
    modules: tuple[str, ...] = ()


class ModuleReference(Reference):
    is_dense = True

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        recorder = _Recorder(feed.module)
        self.records, self.calls = recorder.records, recorder.calls
        self.inputs = {
            name: self._add(Record(name, array))
            for name, array in zip(feed.graph.input_names, feed.arrays, strict=True)
        }
        with evaluating(feed.module), torch.no_grad():
            try:
                with recorder, register_module_forward_pre_hook(recorder.note_call):
                    results = leaves_of(feed.arguments.given_to(feed.module))
            except Exception as error:  # the user's code may raise anything
                cause, location = failure(error)
                place = f"\n  {location}" if location else ""
                raise RunError(f"The module fails on these inputs. {cause}.{place}") from error
        links = matched(feed.graph.results, results)
        ours = {leaf: feed.graph.results[place].name for place, leaf in links.items()}
        self.output_leaves = links
        self.outputs = {}
        for leaf, tensor in results.items():
            index = recorder.index_of(tensor)
            index = self._add(Record(leaf, as_array(tensor))) if index is None else index
            self.outputs[ours.get(leaf, leaf)] = index

    def judge(self, model: Structure, tolerance: float | None) -> Judge:
        """A file may have been converted or quantized since its export."""
        dtypes = {DType.of(record.array.dtype) for record in self.records}
        narrow = frozenset(dtype for dtype in dtypes if dtype.is_float and dtype.bits <= 16)
        return Judge(model.narrow_types != narrow, model.narrow_types | narrow, tolerance)

    def _add(self, record: Record) -> int:
        self.records.append(record)
        return len(self.records) - 1

    def __len__(self) -> int:
        return len(self.records)

    def name(self, index: int) -> str:
        return self.records[index].name

    def named(self, name: str) -> None:
        """An exporter makes its own names up, so none says anything."""

    def peek(self, index: int) -> np.ndarray:
        return self.records[index].array


class _Recorder(TorchDispatchMode):
    """Sees each ATen op, also inside functions such as `multi_head_attention_forward`.

    A record shares its tensor's memory until an op is about to write there.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.records: list[Record] = []
        self.calls: dict[str, Location] = {}  # the first line to call each submodule
        self._paths = {id(each): path for path, each in module.named_modules()}
        self._weights = {_storage(x) for x in module.parameters()}
        self._sharing: dict[int, list[Record]] = defaultdict(list)
        self._latest: dict[tuple[Any, ...], int] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which saves the seconds that importing it takes

    def note_call(self, module: torch.nn.Module, _: Any) -> None:
        """Some modules compute nothing, as Dropout in eval mode, yet a file has nodes for them."""
        path = self._paths.get(id(module))
        if path and path not in self.calls and (location := location_of_frames(module_frames())):
            self.calls[path] = users_line(location)

    def index_of(self, tensor: torch.Tensor) -> int | None:
        """The record of this very value, unless it was written to through another view."""
        index = self._latest.get(_view(tensor))
        shared = self._sharing.get(_storage(tensor), ())
        return (
            index if index is not None and any(x is self.records[index] for x in shared) else None
        )

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for tensor in _written(func, args, kwargs or {}):
            for record in self._sharing.pop(_storage(tensor), ()):
                record.array = record.array.copy()
        result = func(*args, **kwargs or {})
        op = func.overloadpacket.__name__ if hasattr(func, "overloadpacket") else str(func)
        tensors = list(leaves_of(result).values())
        # The other results of these are statistics for the backward pass.
        for tensor in tensors[:1] if op.endswith("_norm") or "attention" in op else tensors:
            if "empty" not in op and _storage(tensor) not in self._weights:
                # Sparse, complex and quantized tensors have no partner in a file.
                with contextlib.suppress(TypeError, RuntimeError, InputError):
                    self._record(op, tensor)
        return result

    def _record(self, op: str, tensor: torch.Tensor) -> None:
        if self.index_of(tensor) is not None:  # an alias, as `detach` gives
            return
        DType.of((array := as_array(tensor)).dtype)
        frames = module_frames()
        owners = (x.f_locals.get("self") for x in reversed(frames) if x.f_code.co_name == "forward")
        modules = tuple(filter(None, dict.fromkeys(self._paths.get(id(x), "") for x in owners)))
        location = location_of_frames(frames)
        name = f"{op} in {modules[-1]}" if modules else op
        self._latest[_view(tensor)] = len(self.records)
        self.records.append(Record(name, array, location and users_line(location), modules))
        self._sharing[_storage(tensor)].append(self.records[-1])


def _written(func: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[torch.Tensor]:
    for place, formal in enumerate(func._schema.arguments):
        if formal.alias_info and formal.alias_info.is_write:
            given = args[place] if place < len(args) else kwargs.get(formal.name)
            yield from leaves_of(given).values()


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else -1


def _view(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
