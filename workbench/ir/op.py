"""The base of every op. An op is one frozen class whose fields are its attributes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, dataclass_transform

import numpy as np

from workbench.common.errors import InputError, UnsupportedError
from workbench.ir.dims import Dim
from workbench.ir.dtypes import DType
from workbench.ir.pattern import OpPattern
from workbench.ir.types import TensorType

if TYPE_CHECKING:
    from workbench.ir.graph import Graph
    from workbench.ir.value import Call, Value

Types = Sequence[TensorType]
Adjoints = Sequence["Value | None"]


class Cost(NamedTuple):
    """Modelled, not measured. A multiply-add counts as two operations."""

    flops: Dim
    bytes: Dim


@dataclass_transform(frozen_default=True)
class Op:
    """Subclass, list the attributes as annotated fields, and write `infer` and `evaluate`.

    A subclass's methods name one parameter for each operand, in place of `*inputs`.
    Calling an op on values applies it: `Transpose((1, 0))(x)`.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    attribute_names: ClassVar[tuple[str, ...]]
    registry: ClassVar[dict[str, type[Op]]] = {}  # ours, and users' where the name is free
    user_registry: ClassVar[dict[str, type[Op]]] = {}

    family: ClassVar[str] = "custom"  # how views colour and group it, and nothing else
    commutative: ClassVar[bool] = False
    effectful: ClassVar[bool] = False  # never folded or merged: random ops and collectives
    keep_alive: ClassVar[bool] = False  # stays in the graph with no users
    uniform_operands: ClassVar[bool] = False  # plain numbers take the other operands' type
    widens: ClassVar[bool] = True  # `evaluate` gets narrow types as `DType.widened`
    shape_operands: ClassVar[tuple[int, ...]] = ()  # their values decide the output's shape
    reads_shapes_only: ClassVar[bool] = False  # never looks at its operands' elements
    data_dependent: ClassVar[bool] = False  # only running it tells the output's shape
    compute_bound: ClassVar[bool] = False  # many operations for each element, as in a product
    moves_data: ClassVar[bool] = False  # rearranges or copies elements, with no arithmetic
    quantizes: ClassVar[bool] = False  # converts between floats and quantized integers
    rounds_to: ClassVar[tuple[DType, ...]] = ()  # what a kernel may round its inner values to
    inlines_body: ClassVar[bool] = False  # its body is part of the node, as a fused kernel's is

    def __init_subclass__(cls, abstract: bool = False) -> None:
        dataclasses.dataclass(frozen=True, repr=False)(cls)
        cls.attribute_names = tuple(field.name for field in dataclasses.fields(cls))
        if abstract:
            return
        # Running a cell again replaces its op, but never one of ours.
        existing = Op.registry.get(cls.__name__)
        if existing is None or not existing.is_built_in():
            Op.registry[cls.__name__] = cls
        if not cls.is_built_in():
            Op.user_registry[cls.__name__] = cls

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("workbench.")

    def __post_init__(self) -> None:
        # Lists, NumPy scalars and type names are welcome, but attributes must hash and compare.
        for name, value in self.attributes.items():
            annotation, frozen = str(self.__dataclass_fields__[name].type), _frozen(value)
            if frozen is not None and "DType" in annotation:
                frozen = DType.of(value)
            elif type(frozen) is int and annotation == "tuple[int, ...]":  # as in Sum(0)
                frozen = (frozen,)
            elif type(frozen) in (dict, set) and not self.is_built_in():
                raise InputError(f"`{name}` of {self.label} cannot be a {type(frozen).__name__}.")
            object.__setattr__(self, name, frozen)

    @property
    def label(self) -> str:
        """What people see as this op's type."""
        return type(self).__name__

    @property
    def attributes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.attribute_names}

    @property
    def stated_attributes(self) -> dict[str, Any]:
        """The attributes that views show."""
        return self.constructor_arguments

    @property
    def constructor_arguments(self) -> dict[str, Any]:
        """The attributes that are not at their defaults."""
        fields = self.__dataclass_fields__
        return {name: v for name, v in self.attributes.items() if v != fields[name].default}

    @property
    def bodies(self) -> dict[str, Graph]:
        """The closed graphs that this op runs, by attribute name."""
        return {}

    @property
    def extends(self) -> Mapping[int, int]:
        """For each output that begins with an operand, as a grown KV cache does, that operand.

        A backend may then write the rest behind the operand, if the caller donates its buffer.
        """
        return {}

    @property
    def overwrites(self) -> bool:
        """Whether an output in `extends` may also differ from its operand where they overlap."""
        return False

    def infer(self, *inputs: TensorType) -> TensorType | Types:
        """The output types, from one TensorType for each operand. Reject with `require`."""
        raise UnsupportedError(f"The op {self.label} does not define `infer`.")

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        """The element type of each output, for when `infer` meets an unknown rank."""
        return (inputs[0].dtype,)

    def infer_content(self, *contents: np.ndarray) -> Any:
        """Like `evaluate`, on object arrays of dims and None. Returns None if it cannot."""
        return None

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray | Sequence[np.ndarray]:
        """The output array, or a tuple of them. The caller converts to the inferred type."""
        raise UnsupportedError(f"The op {self.label} does not define `evaluate`.")

    @property
    def can_evaluate(self) -> bool:
        return type(self).evaluate is not Op.evaluate

    def gradient(self, call: Call, *adjoints: Value | None) -> Adjoints:
        """The operands' adjoints, from the outputs'. None, or a short list, is where none flows.

        An adjoint may keep the broadcast shape of the output: the caller sums it down.
        """
        raise UnsupportedError(f"The op {self.label} has no gradient.")

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return 0

    def cost(self, inputs: Types, outputs: Types) -> Cost:
        touched = outputs if self.reads_shapes_only else (*inputs, *outputs)
        return Cost(self.flops(inputs, outputs), sum((t.nbytes for t in touched), start=0))

    def apply(
        self, *operands: Any, name: str = "", scope: str = "", after: Sequence[Any] = ()
    ) -> Call:
        """Type-check this op on values, arrays or numbers. `after` adds control edges."""
        from workbench.ir.value import apply_op

        return apply_op(self, operands, name=name, scope=scope, after=after)

    def __call__(self, *operands: Any, **options: Any) -> Value:
        return self.apply(*operands, **options).output

    @classmethod
    def of(
        cls,
        *operands: Any,
        bind: str | None = None,
        where: Callable[[Any], object] | None = None,
        single_use: bool = False,
    ) -> OpPattern:
        """A pattern for this op. `bind` names the matched op and `where` tests it."""
        return OpPattern(cls, operands, bind, where, single_use)

    def __repr__(self) -> str:
        stated = ", ".join(f"{name}={value!r}" for name, value in self.stated_attributes.items())
        return f"{type(self).__name__}({stated})"


class MultiOutputOp(Op, abstract=True):
    """Calling one gives a tuple of values, however many outputs it has."""

    def __call__(self, *operands: Any, **options: Any) -> tuple[Value, ...]:  # type: ignore[override]
        return self.apply(*operands, **options).outputs


def _frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if type(value) in (list, tuple, range):
        return tuple(map(_frozen, value))
    return value
