"""One node of a file, and what its reader and ONNX's schema make of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TypeProto,
    checker,
    shape_inference,
)

from workbench.formats.onnx.attributes import is_empty_list, write_attribute
from workbench.formats.onnx.registry import (
    NEWEST_OPSET,
    NodeInfo,
    Unreadable,
    find_reader,
    find_schema,
)
from workbench.formats.onnx.types import declared_shape, dtype_of, type_proto
from workbench.ir import DType, GraphError, Value
from workbench.ops.foreign import Foreign, NotKnownYet, Opaque

# What a name stands for: a Value, a sequence, or None for an input that is left out.
Item = Any
_PLAIN = (int, float, str, tuple)
ONNX_ERRORS = (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError)


@dataclass
class GraphAttribute:
    proto: GraphProto

    def serialized(self) -> bytes:
        return AttributeProto(type=AttributeProto.GRAPH, g=self.proto).SerializeToString()


@dataclass
class FileNode:
    """A node with its attributes decoded. `wanted` tells which outputs have names."""

    op_type: str
    domain: str
    opset: int
    attributes: dict[str, Any]
    inputs: list[Item]
    wanted: tuple[bool, ...]

    @staticmethod
    def of(op: Foreign, inputs: Sequence[Value]) -> FileNode:
        operands = iter(inputs)
        slots = [next(operands) if is_given else None for is_given in op.given]
        return FileNode(op.op_type, op.domain, op.opset, dict(op.settings), slots, op.wanted)

    def as_op(self, kind: type[Foreign], **more: Any) -> Foreign:
        settings = tuple(
            (name, value.serialized() if isinstance(value, GraphAttribute) else value)
            for name, value in sorted(self.attributes.items())
        )
        given = tuple(x is not None for x in self.inputs)
        return kind(self.op_type, self.domain, self.opset, settings, given, self.wanted, **more)

    def as_proto(self) -> NodeProto:
        inputs = [f"input_{i}" * (x is not None) for i, x in enumerate(self.inputs)]
        outputs = [f"output_{i}" * wanted for i, wanted in enumerate(self.wanted)]
        node = NodeProto(op_type=self.op_type, domain=self.domain, input=inputs, output=outputs)
        node.attribute.extend(write_attribute(*item) for item in self.as_op(Opaque).settings)
        return node

    @property
    def site(self) -> NodeInfo:
        return NodeInfo(self.opset, len(self.wanted), self.attributes, self.inputs)

    @property
    def schema(self) -> Any:
        return find_schema(self.domain, self.op_type, self.opset)

    @property
    def has_body(self) -> bool:
        schema = self.schema
        return bool(schema and (schema.has_function or schema.has_context_dependent_function))

    @property
    def input_types(self) -> list[TypeProto]:
        """An input of unknown element type gets that of another, where the schema ties them."""
        tensors = [(x, formal.type_str) for x, formal in self._formals() if isinstance(x, Value)]
        tied = {kind: x.dtype for x, kind in tensors if x.dtype is not DType.unknown}
        dtypes = {x: tied[kind] for x, kind in tensors if x.dtype is DType.unknown and kind in tied}
        return [
            type_proto(dtypes.get(x, x.dtype), x.type.dims) if isinstance(x, Value) else TypeProto()
            for x in self.inputs
        ]

    @property
    def lacks_types(self) -> bool:
        """Whether an op that we could read takes a tensor of unknown type from an opaque one."""
        if not any(isinstance(x, Value) and x.dtype is DType.unknown for x in self.inputs):
            return False
        formals = [formal for _, formal in self._formals()]
        if not formals or not all(t.startswith("tensor") for x in formals for t in x.types):
            return False
        return self.has_body or find_reader(self.domain, self.op_type, self.opset) is not None

    def read(self) -> Any:
        """What the op's reader makes of this node."""
        reader = find_reader(self.domain, self.op_type, self.opset)
        if reader is None:
            raise Unreadable
        options = {name: () if is_empty_list(x) else x for name, x in self.attributes.items()}
        options.pop("consumed_inputs", None)  # before opset 6, a hint on reusing memory
        if self.schema is None and any(type(x) not in _PLAIN for x in options.values()):
            raise Unreadable  # nothing has checked the kinds of its attributes
        if "node" in reader.signature.parameters:
            options["node"] = self.site
        try:
            return reader.function(*self.inputs, **options)
        except MemoryError:
            raise GraphError("its sizes are too large to expand in this memory") from None
        except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError) as error:
            if isinstance(error, TypeError) and "unexpected keyword" in str(error):
                raise Unreadable from None
            raise GraphError(f"its inputs or attributes are malformed ({error!r})") from error

    def function_body(self) -> FunctionProto:
        """ONNX's own definition of this node by other ops."""
        schema = self.schema
        if schema is not None and schema.has_context_dependent_function:
            version = self._nearest(schema.context_dependent_function_opset_versions)
            node = self.as_proto().SerializeToString()
            types = [t.SerializeToString() for t in self.input_types]
            try:
                body = schema.get_context_dependent_function_with_opset_version(
                    version, node, types
                )
            except ONNX_ERRORS:
                raise Unreadable from None
        elif schema is not None and schema.has_function:
            version = self._nearest(schema.function_opset_versions)
            body = schema.get_function_with_opset_version(version)
        else:
            raise Unreadable
        if not body:  # some bodies depend on extents
            is_static = all(x.type.is_static for x in self.inputs if isinstance(x, Value))
            raise Unreadable if is_static else NotKnownYet
        function = FunctionProto.FromString(body)
        if all(entry.domain for entry in function.opset_import):  # as in the preview domain
            function.opset_import.add(
                domain="", version=NEWEST_OPSET if self.domain else self.opset
            )
        return function

    def output_types(self, declared: Sequence[TypeProto | None]) -> tuple[Any, ...]:
        """By ONNX's own inference where it knows the op, and else as the file declares them."""
        inferred, types = self._inferred(), []
        for index, stated in enumerate(declared):
            found = [inferred.get(f"output_{index}", TypeProto()), stated or TypeProto()]
            codes = [t.tensor_type.elem_type for t in found if t.tensor_type.elem_type]
            shape = next((s for s in map(declared_shape, found) if s is not None), None)
            extents = shape and tuple(n if isinstance(n, int) else None for n in shape)
            types.append((dtype_of(codes[0]) if codes else DType.unknown, extents))
        return tuple(self.only_wanted(types))

    def only_wanted(self, results: Any) -> list[Item]:
        items = results if type(results) in (tuple, list) else [results]
        if len(items) < len(self.wanted):
            raise GraphError(f"it gives {len(items)} outputs, not {len(self.wanted)}")
        return [item for item, wanted in zip(items, self.wanted, strict=False) if wanted]

    def _formals(self) -> list[tuple[Item, Any]]:
        """Each input with the schema's entry for it. The last entry may be variadic."""
        formals = self.schema.inputs if self.schema else []
        padded = formals + formals[-1:] * len(self.inputs)
        return list(zip(self.inputs, padded, strict=False))

    def _nearest(self, versions: Sequence[int]) -> int:
        return max((v for v in versions if v <= self.opset), default=min(versions))

    def _inferred(self) -> Mapping[str, TypeProto]:
        if self.schema is None:
            return {}
        node = self.as_proto()
        inputs = {x: t for x, t in zip(node.input, self.input_types, strict=True) if x}
        try:
            return shape_inference.infer_node_outputs(self.schema, node, inputs)
        except ONNX_ERRORS:
            return {}
