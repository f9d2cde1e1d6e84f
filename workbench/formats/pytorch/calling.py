"""Calling a user's module: its arguments, its tensors as arrays, and leaving it as it was."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import torch

from workbench.ir import InputError
from workbench.ir.locations import (
    PACKAGE,
    Location,
    described,
    is_inside_torch,
)

Leaves = dict[str, torch.Tensor]
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class Arguments(NamedTuple):
    """`names` has a name for each of `args`."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    names: tuple[str, ...]

    @staticmethod
    def of(module: torch.nn.Module, inputs: Any) -> Arguments:
        """A list is positional and a dict is keywords, as is a dict that ends a list."""
        signature = signature_of(module)
        listed = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
        kwargs: dict[str, Any] = {}
        if listed and isinstance(last := listed[-1], Mapping):
            taken = list(signature.parameters)[: len(listed) - 1]
            free = [name for name in keyword_names(module) if name not in taken]
            if last is inputs or all(name in free for name in last):
                kwargs = {name: last[name] for name in free if name in last} | dict(listed.pop())
        try:
            signature.bind(*listed, **kwargs)
        except TypeError as error:
            called = f"{type(module).__name__}.forward"
            raise InputError(f"The inputs do not fit {called}: {error}.") from None
        names = (*keyword_names(module), *(f"input_{n}" for n in range(len(listed))))
        held = next(itertools.chain(module.parameters(), module.buffers()), torch.empty(0))
        given = Arguments(tuple(listed), kwargs, names[: len(listed)])
        return given.changed(lambda _, tensor: tensor.detach().to(held.device, copy=True))

    @property
    def leaves(self) -> Leaves:
        return leaves_of(dict(zip(self.names, self.args, strict=True)) | self.kwargs)

    def numbers(self, module: torch.nn.Module) -> Leaves:
        """Plain numbers, defaults included. TorchScript's exporter makes inputs of them."""
        bound = signature_of(module).bind(*self.args, **self.kwargs)
        bound.apply_defaults()
        plain = ((name, x) for name, x in bound.arguments.items() if isinstance(x, int | float))
        return {name: as_tensor(np.array(x)) for name, x in plain}

    def changed(self, change: Callable[[str, torch.Tensor], torch.Tensor]) -> Arguments:
        """With `change(name, tensor)` in place of each tensor."""
        args = (_mapped(x, name, change) for name, x in zip(self.names, self.args, strict=True))
        return Arguments(tuple(args), _mapped(self.kwargs, "", change), self.names)

    def given_to(self, module: torch.nn.Module) -> Any:
        """The module gets copies, since it may write to its inputs."""
        copies = self.changed(lambda _, tensor: tensor.clone())
        return module(*copies.args, **copies.kwargs)


def signature_of(module: torch.nn.Module) -> inspect.Signature:
    try:
        return inspect.signature(module.forward)
    except (TypeError, ValueError):  # a ScriptModule's is native
        return inspect.signature(lambda *args, **kwargs: None)


def keyword_names(module: torch.nn.Module) -> list[str]:
    return [name for name, x in signature_of(module).parameters.items() if x.kind in _NAMED]


def leaves_of(item: Any) -> Leaves:
    """The tensors in nested lists, dicts and dataclasses, named as "past_0" or "logits"."""
    found: Leaves = {}

    def add(item: Any, name: str) -> None:
        if isinstance(item, torch.Tensor):
            found[name or "output"] = item
        for key, inner in _children(item):
            add(inner, _joined(name, key))

    add(item, "")
    return found


def _children(item: Any) -> list[tuple[Any, Any]]:
    if isinstance(item, Mapping):
        return list(item.items())
    if isinstance(item, list | tuple):
        return list(zip(getattr(item, "_fields", itertools.count()), item, strict=False))
    return [(name, getattr(item, name)) for name in getattr(item, "__dataclass_fields__", ())]


def _joined(name: str, key: Any) -> str:
    return f"{name or 'output'}_{key}" if name or isinstance(key, int) else str(key)


def _mapped(item: Any, name: str, change: Callable[[str, torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(item, np.ndarray | torch.Tensor):
        return change(name, as_tensor(item))
    if not isinstance(item, Mapping | list | tuple):
        return item
    inner = {key: _mapped(x, _joined(name, key), change) for key, x in _children(item)}
    if isinstance(item, Mapping):
        return inner
    return type(item)(**inner) if hasattr(item, "_fields") else type(item)(inner.values())


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """It shares the tensor's memory where it can."""
    tensor = tensor.detach().cpu()
    if tensor.dtype is torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy(force=True)


def as_tensor(data: np.ndarray | torch.Tensor) -> torch.Tensor:
    if isinstance(data, torch.Tensor):
        return data
    if data.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(data.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(data.copy())


@contextlib.contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """In eval mode. Afterwards its modes, attributes and buffers, and the RNG, are as before."""
    attributes = [vars(each) for each in module.modules()]
    inner = (x for table in attributes for x in table.values() if isinstance(x, dict | list))
    containers = [(each, each.copy()) for each in (*attributes, *inner)]
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
    modes = {each: each.training for each in module.modules()}
    has_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # one opaque op, which no exporter takes
    try:
        with contextlib.suppress(NotImplementedError):  # an exported module has no modes
            module.eval()
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(has_fast_path)
        with contextlib.suppress(NotImplementedError):
            module.train(modes[module])  # which a module may override, to unmerge weights
        for each, mode in modes.items():
            each.training = mode
        for container, content in containers:
            if isinstance(container, list):
                container[:] = content
            else:
                container.update(content)
                for key in container.keys() - content:
                    del container[key]
        for buffer, saved in buffers:
            if buffer.shape != saved.shape or not torch.equal(buffer, saved):
                buffer.data = saved


def module_frames() -> list[FrameType]:
    """The running frames of the module that we called, the innermost first."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not Arguments.given_to.__code__:
        if is_models_code(frame.f_code.co_filename, frame.f_code.co_name):
            frames.append(frame)
        frame = frame.f_back
    return frames


def is_models_code(file: str, function: str) -> bool:
    return not file.startswith(PACKAGE) and (function == "forward" or not is_inside_torch(file))


def forward_of(module: Any) -> Location | None:
    """The first line of a module's `forward`."""
    code = getattr(inspect.unwrap(getattr(module, "forward", print)), "__code__", None)
    return Location(*described(code.co_filename, code.co_firstlineno, "forward")) if code else None
