"""Kernel candidates: the functions that compete to run an op, and what each is shown."""

from __future__ import annotations

import enum
import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from workbench.backends.opencl.codegen.addressing import Coordinates
from workbench.backends.opencl.codegen.epilogue import Epilogue
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.tensors import Storage, TensorView
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.ir import DType, InputError, Layout, Op, Types, UnknownRank
from workbench.rewrite import Declined as Declined

PORTABLE = "portable"

Option = TypeVar("Option")
Lowering = TypeVar("Lowering", bound=Callable[..., Any])


class Priority(enum.IntEnum):
    """Of the candidates that accept a node, the highest runs."""

    PORTABLE = 0
    GOOD = 1
    FAST = 2
    BEST = 3


class Choice(NamedTuple):
    """A candidate by name, with values for some of its options."""

    name: str
    options: Mapping[str, Any] = {}


@dataclass
class Site:
    """One node, as one candidate sees it. Its extents are integers, some of them dynamic.

    If the op has a fused epilogue, `op`, `inputs` and `result` are those of the op alone, and
    `output` is what the epilogue makes of `result`.
    """

    op: Op
    inputs: tuple[TensorView, ...]
    outputs: tuple[TensorView, ...]
    epilogue: Epilogue
    device: DeviceInfo
    options: Mapping[str, Any] = field(default_factory=dict)
    space: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    """The values that each option may take, as far as the candidate has asked for them."""
    copies: list[tuple[TensorView, TensorView]] = field(default_factory=list)
    """Pairs of source and target, copied before the candidate's launches."""

    @property
    def output(self) -> TensorView:
        return self.outputs[0]

    @property
    def result(self) -> TensorView:
        """The first output, with the element type that it has before the epilogue."""
        passed = (each for each in self.epilogue.operands if isinstance(each, DType))
        return replace(self.output, dtype=next(passed, self.output.dtype))

    def option(self, name: str, default: Option, among: Iterable[Option]) -> Option:
        """A knob for the tuner and the user: `default` unless one of them chose another value."""
        self.space[name] = tuple(dict.fromkeys((default, *among)))
        value: Option = self.options.get(name, default)
        if value not in self.space[name]:
            raise InputError(f"The option {name}={value!r} is not one of {self.space[name]}.")
        return value

    def scratch(
        self, dtype: DType, shape: Iterable[int], layout: Layout | None = None
    ) -> TensorView:
        """Memory for passing values between this node's launches."""
        return TensorView.allocate(dtype, shape, layout)

    def dense(self, tensor: TensorView) -> TensorView:
        """`tensor` in row-major order from the start of a buffer, copied only if it is not."""
        return self.arranged(tensor, None)

    def arranged(self, tensor: TensorView, layout: Layout | None) -> TensorView:
        """`tensor` in `layout`, copied only if it has another."""
        if tensor.lies_as(layout):
            return tensor
        copy = TensorView.allocate(tensor.dtype, tensor.shape, layout)
        # A packed broadcast would take its full size for good, so each call makes it instead.
        if tensor.is_constant and tensor.size * tensor.dtype.itemsize <= tensor.storage.nbytes:
            packed = self.pack(tensor, layout, copy.storing).storage
            return replace(copy, storage=replace(packed, nbytes=copy.storage.nbytes))
        self.copies.append((tensor, copy))
        return copy

    def is_in_place(self, output: int) -> bool:
        """Whether an output in `op.extends` is its operand's donated buffer, seen as longer."""
        return self.outputs[output].storage is self.inputs[self.op.extends[output]].storage

    def extended(self, output: int) -> TensorView:
        """An output in `op.extends`, holding its operand already: copied, unless it is in place."""
        past, present = self.inputs[self.op.extends[output]], self.outputs[output]
        if not self.is_in_place(output) and past.size:
            self.copies.append((past, replace(present, shape=past.shape)))
        return present

    def pack(
        self,
        constants: TensorView | Sequence[TensorView],
        key: Hashable,
        packer: Callable[..., np.ndarray],
        dtype: DType | None = None,
        shape: Iterable[int] | None = None,
    ) -> TensorView:
        """A constant that `packer` makes from the arrays of `constants`, once an executable.

        `key` must tell apart the packers that the same constants could meet. Packing waits until
        the kernel is chosen, so the view knows its `shape` only if it is given here; `dtype` is
        that of the first constant unless given.
        """
        views = [constants] if isinstance(constants, TensorView) else list(constants)
        packed = TensorView.allocate(dtype or views[0].dtype, (1,) if shape is None else shape)

        def load() -> np.ndarray:
            array = packer(*(view.value for view in views))
            if array.dtype != packed.dtype.numpy:
                raise TypeError(f"The packer {key} gave {array.dtype}: pass `dtype` to `pack`.")
            return array

        parts = ((v.storage.constant_key, v.dtype, v.shape, v.strides, v.offset) for v in views)
        nbytes = sum(v.storage.nbytes for v in views) if shape is None else packed.storage.nbytes
        return replace(packed, storage=Storage(nbytes, load, (key, *parts)))

    def store(
        self,
        name: str,
        coordinates: Coordinates,
        along: str | None = None,
        width: int = 1,
        **options: Any,
    ) -> Code:
        """Code that applies the epilogue and stores into `output`. See `Epilogue.store`."""
        return self.epilogue.store(name, self.output, coordinates, along, width, **options)


@dataclass
class Selection:
    """The outcome for one node. `choice` is None if every candidate declined."""

    site: Site
    types: Types
    """The declared types of `site.inputs`."""
    choice: Choice | None = None
    chosen_by: str = "priority"
    declined: dict[str, str] = field(default_factory=dict)
    """For each other candidate, why it does not run."""
    space: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Candidate:
    """One way to run an op. The fields are the arguments of `kernel`."""

    lower: Callable[[Any, Site], Launch | Sequence[Launch] | Declined]
    family: str
    priority: Priority
    dtypes: frozenset[DType] | None
    check: Callable[[Any, Types], str | None] | None
    epilogue: bool
    any_layout: bool
    takes_empty: bool = False

    @property
    def name(self) -> str:
        return self.lower.__name__

    @property
    def is_built_in(self) -> bool:
        return str(self.lower.__module__).startswith("workbench.")

    @property
    def description(self) -> str:
        return inspect.getdoc(self.lower) or ""

    def objection(self, op: Op, inputs: Types) -> str | None:
        """Why it cannot run `op` whatever the shapes turn out to be, if there is a reason."""
        if self.dtypes is not None and inputs[0].dtype not in self.dtypes:
            return f"it does not take {inputs[0].dtype}"
        try:
            return self.check(op, inputs) if self.check else None
        except UnknownRank as error:
            return str(error)


CANDIDATES: defaultdict[type[Op], dict[str, Candidate]] = defaultdict(dict)


def kernel(
    ops: type[Op] | Iterable[type[Op]],
    *,
    family: str = PORTABLE,
    priority: Priority = Priority.PORTABLE,
    dtypes: Iterable[DType] | None = None,
    check: Callable[[Any, Types], str | None] | None = None,
    epilogue: bool = False,
    any_layout: bool = False,
    takes_empty: bool = False,
) -> Callable[[Lowering], Lowering]:
    """Register a function `(op, site) -> launches or Declined` as a candidate for `ops`.

    `dtypes` limits the first operand's type, and `check` gives any other reason to stand aside
    that needs no concrete shapes. With `epilogue`, the kernel stores through `site.store`. With
    `any_layout`, it gets tensors with any strides, not dense copies. A tuned candidate sees
    operands of no elements only with `takes_empty`. A portable candidate for a core op must accept
    every shape that gets past `dtypes` and `check`.
    """

    def register(lower: Lowering) -> Lowering:
        allowed = None if dtypes is None else frozenset(dtypes)
        candidate = Candidate(
            lower, family, priority, allowed, check, epilogue, any_layout, takes_empty
        )
        for op in [ops] if isinstance(ops, type) else ops:
            CANDIDATES[op][candidate.name] = candidate
        return lower

    return register
