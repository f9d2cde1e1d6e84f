"""Values: how graphs are built by hand, and how rules read and extend them.

Applying an op makes a loose `Call` that belongs to no graph. `Graph(...)` and `Edit` store the
calls that they reach, so whatever a rule builds and then abandons costs nothing to undo.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.common.errors import GraphError, InputError
from workbench.ir.dims import Shape
from workbench.ir.dtypes import DType
from workbench.ir.inference import infer_types
from workbench.ir.locations import Location, building_line
from workbench.ir.node import Node, Ref
from workbench.ir.op import Op
from workbench.ir.provenance import Origin
from workbench.ir.tensor import Tensor
from workbench.ir.terminals import Constant, Parameter
from workbench.ir.types import TensorType

if TYPE_CHECKING:
    from workbench.ir.table import NodeTable


class Call:
    """An op applied to values. A call with no `origin` gets one when it is stored."""

    __slots__ = ("_after", "_inputs", "location", "name", "op", "origin", "scope", "types")

    def __init__(
        self,
        op: Op,
        inputs: tuple[Value, ...],
        types: tuple[TensorType, ...],
        name: str = "",
        scope: str = "",
        after: tuple[Call, ...] = (),
        origin: Origin | None = None,
        location: Location | None = None,
    ) -> None:
        self.op, self._inputs, self.types, self._after = op, inputs, types, after
        self.name, self.scope, self.origin, self.location = name, scope, origin, location

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self._inputs

    @property
    def after(self) -> tuple[Call, ...]:
        return self._after

    @property
    def outputs(self) -> tuple[Value, ...]:
        return tuple(Value(self, index) for index in range(len(self.types)))

    @property
    def output(self) -> Value:
        if len(self.types) != 1:
            raise GraphError(f"{self.op.label} has {len(self.types)} outputs: use `.outputs`.")
        return Value(self, 0)

    def __repr__(self) -> str:
        return f"{self.op.label}({', '.join(repr(x.type) for x in self.inputs)})"


class StoredCall(Call):
    """A node of a graph or module, seen as a call."""

    __slots__ = ("node", "table")

    def __init__(self, table: NodeTable, node: Node) -> None:
        super().__init__(node.op, (), node.types, node.name, node.scope, (), node.origin)
        self.table, self.node = table, node

    @property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(map(self.table.value, self.node.inputs))

    @property
    def after(self) -> tuple[Call, ...]:
        return tuple(map(self.table.call, self.node.after))

    def __eq__(self, other: object) -> bool:
        same_table = isinstance(other, StoredCall) and other.table is self.table
        return same_table and other.node.id == self.node.id  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return self.node.id


def _ops() -> ModuleType:
    """Operators build ops, which are themselves defined on values. So they load on first use."""
    from workbench import ops

    return ops


def _operator(builder: str, reflected: bool = False) -> Callable[..., Value]:
    def method(self: Value, *arguments: Any, **options: Any) -> Value:
        operands = (*arguments, self) if reflected else (self, *arguments)
        return getattr(_ops(), builder)(*operands, **options)

    method.__doc__ = f"See `workbench.ops.{builder}`."
    return method


@dataclass(frozen=True, slots=True)
class Value:
    """One output of a call, with NumPy's operators. `==` asks whether two are the same value."""

    call: Call
    index: int = 0

    __array_ufunc__ = None  # so that `array + value` comes here

    @property
    def op(self) -> Op:
        return self.call.op

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.call.inputs

    @property
    def name(self) -> str:
        return self.call.name

    @property
    def type(self) -> TensorType:
        return self.call.types[self.index]

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def is_constant(self) -> bool:
        return isinstance(self.op, Constant)

    @property
    def array(self) -> np.ndarray:
        """The data of a constant."""
        if not isinstance(self.op, Constant):
            raise GraphError(f"{self} is not a constant.")
        return self.op.tensor.array

    @property
    def node(self) -> Node:
        """The record of the node that produces a value of a graph."""
        return self.stored.node

    @property
    def ref(self) -> Ref:
        return Ref(self.node.id, self.index)

    @property
    def users(self) -> list[StoredCall]:
        """The nodes of its graph that read this value, by id. An output's Result is one."""
        table = self.stored.table
        return [table.call(node.id) for node in table.users(self.ref)]

    @property
    def user_count(self) -> int:
        return self.stored.table.user_count(self.ref)

    @property
    def stored(self) -> StoredCall:
        if not isinstance(self.call, StoredCall):
            raise GraphError(f"{self} is not part of a graph yet.")
        return self.call

    @property
    def T(self) -> Value:
        return _ops().transpose(self)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __abs__, __invert__ = _operator("negative"), _operator("abs"), _operator("invert")
    __getitem__ = _operator("subscript")
    astype, reshape, transpose = _operator("convert"), _operator("reshape"), _operator("transpose")
    sum, mean, max, min = _operator("sum"), _operator("mean"), _operator("max"), _operator("min")

    def __iter__(self) -> Any:
        raise TypeError(f"{self} is one tensor, not a sequence of values.")

    def __bool__(self) -> bool:
        raise GraphError(f"{self} has no truth value before the graph runs; use `ops.select`.")

    def __repr__(self) -> str:
        return f"{self.name or self.op.label}: {self.type}"


def parameter(name: str, dtype: Any, shape: Iterable[Any] | None) -> Value:
    """An input of a graph. An extent is an int, a symbol's name, or None if unknown."""
    return Parameter(TensorType.of(dtype, shape))(name=name)


def checked_name(name: Any) -> str:
    if not isinstance(name, str):
        raise InputError(f"A name is a string; got {name!r:.60}.")
    # A file's name may hold half a surrogate pair, which no format or browser can take.
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def constant(data: Any, dtype: Any = None, name: str = "") -> Value:
    """A copy of `data`. With no `dtype`, arrays keep theirs and Python floats become f32."""
    array = _as_array(data)
    if dtype is None and array.dtype == np.float64 and not hasattr(data, "dtype"):
        dtype = DType.f32
    target = DType.of(array.dtype if dtype is None else dtype)
    if target.is_integer and array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError(f"A constant of type {target} cannot hold NaN or infinity.")
    return Constant(Tensor(array.astype(target.numpy)))(name=name)


_current_scope = ContextVar("scope", default="")


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Put the nodes built in this block in a named group. Scopes nest."""
    outer = _current_scope.get()
    token = _current_scope.set(f"{outer}/{name}" if outer else name)
    try:
        yield
    finally:
        _current_scope.reset(token)


def apply_op(op: Op, operands: Sequence[Any], name: str, scope: str, after: Sequence[Any]) -> Call:
    inputs = tuple(x if isinstance(x, Value) else _as_operand(op, x, operands) for x in operands)
    types = infer_types(op, [x.type for x in inputs], name)
    waits = tuple(item.call if isinstance(item, Value) else item for item in after)
    scope = scope or _current_scope.get()
    return Call(op, inputs, types, checked_name(name), scope, waits, None, building_line())


def _as_array(data: Any) -> np.ndarray:
    try:
        array = np.asarray(data)
        DType.of(array.dtype)
    except (ValueError, TypeError, InputError):
        raise InputError(f"{data!r:.80} is not a value, a number or an array of numbers.") from None
    return array


def _as_operand(op: Op, data: Any, operands: Sequence[Any]) -> Value:
    """Plain data takes the type of the values beside it, as NumPy's scalars do."""
    array = _as_array(data)
    if array.size == 0 and not hasattr(data, "dtype") and not op.uniform_operands:
        return constant(array, DType.i64)  # the shape of a scalar
    kind = DType.of(array.dtype)
    beside = [x.dtype for x in operands if isinstance(x, Value)]
    if kind.is_float or (kind.is_integer and op.uniform_operands):
        for dtype in beside:
            if dtype.is_float:
                return constant(array, dtype)
        for dtype in beside if op.uniform_operands else ():
            if dtype.is_integer:
                with np.errstate(invalid="ignore"):
                    if not np.array_equal(array.astype(dtype.numpy), array):
                        raise GraphError(f"{op.label}: {data!r:.80} does not fit in {dtype}.")
                return constant(array, dtype)
    return constant(data)
