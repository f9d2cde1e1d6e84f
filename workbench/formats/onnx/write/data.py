"""The constants of a saved model: which of them are one, and which graph stores each."""

from __future__ import annotations

from collections.abc import Hashable

from onnx import NodeProto

from workbench.formats.onnx.read.records import INITIALIZER, constant_record, weight_record
from workbench.formats.onnx.write.planned import DATA, Planned, Scope, Wire
from workbench.formats.onnx.write.source_file import SourceFile
from workbench.ir import Call, Constant, StoredCall, Tensor
from workbench.ir.provenance import SourceNode

_SMALL = 1024  # bytes. A subgraph's shape inference sees only the data that it stores itself.


class DataStore:
    """Weights are stored once if they are one `Tensor`, and never because they are equal.

    Only the constants that the writer makes itself, such as axes, are shared by value.
    """

    def __init__(self, file: SourceFile) -> None:
        self._file = file
        self._planned: dict[Hashable, Planned] = {}

    def of_constant(self, call: Call, reader: Scope) -> Wire:
        assert isinstance(call.op, Constant)
        tensor, origin = call.op.tensor, call.origin
        if not isinstance(call, StoredCall):
            key = (reader if tensor.nbytes <= _SMALL else None, tensor)
            return self._stored(key, tensor, reader, "", None, call.name)
        source = origin.source if origin and origin.source and origin.source.is_data else None
        names = origin.tensor_names(0) if origin else ()
        if source and origin and source.op_type != "Constant" and origin.node is not None:
            names = (origin.name,)  # which the builder changes when it renames a weight
        label = source.name if source and source.caller is None else call.name
        return self._stored(id(tensor), tensor, reader, names[0] if names else "", source, label)

    def of_input(self, name: str, tensor: Tensor, reader: Scope) -> Wire:
        """For the input of a source node that the graph holds as an attribute."""
        stated, source = self._file.data_by_name.get(name), None
        if isinstance(stated, NodeProto):
            source = constant_record(stated)
        elif stated is not None:
            source = weight_record(stated, INITIALIZER)
        key = id(tensor) if source else (name, tensor)
        return self._stored(key, tensor, reader, name, source, source.name if source else "")

    def of_default(self, name: str, call: Call, tensor: Tensor, reader: Scope) -> Wire:
        """The initializer of an input. No other node may read it for its data."""
        source = call.origin.source if call.origin else None
        is_weight = source is not None and source.is_data and source.op_type != "Constant"
        wire = self._stored(name, tensor, reader, name, source if is_weight else None, name)
        wire.node.is_input = True
        return wire

    def _stored(
        self,
        key: Hashable,
        tensor: Tensor,
        reader: Scope,
        name: str,
        source: SourceNode | None,
        label: str,
    ) -> Wire:
        if key not in self._planned:
            node = Planned(DATA, (), {"value": tensor}, name=label, source=source, stored_in=reader)
            node.types[0], node.is_untouched = tensor.type, source is not None
            self._planned[key] = node
        node = self._planned[key]
        if name and not node.tensor_names:
            node.tensor_names[0] = name
        is_of_main_graph = source is not None and name in self._file.positions
        while (
            (home := node.stored_in) and home.outer and (is_of_main_graph or not home.holds(reader))
        ):
            node.stored_in = home.outer
        return Wire(node)
