"""From the functions of a file to a graph."""

from __future__ import annotations

import inspect
import reprlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from workbench import ops
from workbench.common.files import PathLike, as_path
from workbench.common.wording import plural
from workbench.formats.ngraph.container import open_document
from workbench.formats.ngraph.mapping import READERS, name_new_calls
from workbench.formats.ngraph.records import Record
from workbench.ir import (
    Call,
    FormatError,
    Graph,
    Parameter,
    Terminal,
    Value,
    WorkbenchError,
    suggest,
)
from workbench.ir.limits import check_node_count

_MOST_INLINED_NODES = 200_000  # calls are inlined, so a few small functions could make billions


def read_ngraph(path: PathLike) -> Graph:
    """Read nGraph's JSON, of any version up to 0.26, or a CPIO archive that holds it."""
    source = as_path(path)
    try:
        return _entry_point(*open_document(source))
    except WorkbenchError as error:
        raise FormatError(f"Cannot read {source}. {error}") from None


def _entry_point(document: Any, members: dict[str, bytes]) -> Graph:
    listed = document if isinstance(document, list) else [document]
    if not listed or not all(isinstance(item, dict) and "ops" in item for item in listed):
        raise FormatError(
            "It is JSON, but not nGraph's: that is a list of functions with 'ops', "
            f"and this begins {reprlib.repr(document):.80}."
        )
    functions: dict[str, Graph] = {}
    inlined = 0
    for keys in listed:
        function = _Function(Record(keys, functions, members), inlined)
        graph = function.read()
        functions[graph.name], inlined = graph, function.inlined
    return graph


class _Function:
    def __init__(self, record: Record, inlined: int) -> None:
        self.record, self.inlined = record, inlined
        self.outputs: dict[str, Sequence[Value]] = {}
        self.result_names: dict[str, str] = {}
        self.kept: list[Call] = []
        self.last_collective: list[Call] = []

    def read(self) -> Graph:
        place = "The function"
        try:
            name, nodes = self.record.text("name", "graph"), self.record.items("ops")
            check_node_count(len(nodes))
            for index, keys in enumerate(nodes):
                place = f"Node {index} of {name!r:.80}"
                node = self.record.within(keys)
                place = f"{node.text('op'):.80} node {node.text('name')!r:.200}"
                self._read_node(node)
            place = f"The function {name!r:.80}"
            return self._graph(name)
        except WorkbenchError as error:
            raise FormatError(f"{place}: {str(error).rstrip('.')}.".replace("?.", "?")) from None

    def _read_node(self, node: Record) -> None:
        name, op = node.text("name"), node.text("op")
        label = node.text("friendly_name", "") or name or op
        if name in self.outputs:
            raise FormatError("an earlier node has the same name")
        inputs = node.items("inputs", [])
        after = [self._value(entry).call for entry in node.items("control_deps", [])]
        outputs: Sequence[Value]
        if op == "GetOutputElement" and inputs:
            outputs = [self._value(inputs[0], node.integer("n"))]
        elif op == "Result" and len(inputs) == 1:
            outputs = [self._value(inputs[0])]
            self.result_names[name] = node.text("friendly_name", "")
            self.kept, after = self.kept + after, []
        else:
            outputs = self._applied(node, op, [self._value(entry) for entry in inputs])
        if isinstance(outputs[0].op, ops.Collective) and not outputs[0].name:
            after += self.last_collective  # so that every rank runs them in the file's order
            outputs = _waiting(outputs, after)
            self.last_collective = [outputs[0].call]
        elif after and not isinstance(outputs[0].op, Parameter):
            outputs = _waiting(outputs, after)
        name_new_calls(outputs, label)
        self.outputs[name] = outputs

    def _applied(self, node: Record, op: str, operands: list[Value]) -> Sequence[Value]:
        if op in ("GetOutputElement", "Result"):
            raise FormatError(f"it cannot take {plural(len(operands), 'input')}")
        if op not in READERS:
            raise FormatError(f"there is no such op. {suggest(op[:80], READERS)}")
        if node.integer("op_version", 0):
            raise FormatError("only version 0 of an op can be read")
        if not _takes(READERS[op], len(operands)):
            raise FormatError(f"it cannot take {plural(len(operands), 'input')}")
        if op == "FunctionCall":
            self.inlined += len(node.function("function").nodes)
            if self.inlined > _MOST_INLINED_NODES:
                raise FormatError(f"calls add more than the limit of {_MOST_INLINED_NODES} nodes")
        result = READERS[op](node, *operands)
        return [result] if isinstance(result, Value) else result

    def _value(self, entry: Any, output: int | None = None) -> Value:
        """An input, given as its node's name or as an object with `node` and `index`."""
        source = self.record.within(entry if isinstance(entry, dict) else {"node": entry})
        name = source.text("node")
        index = source.integer("index", 0) if output is None else output
        if name not in self.outputs:
            nodes = self.record.items("ops")
            is_later = any(isinstance(keys, dict) and keys.get("name") == name for keys in nodes)
            cause = (
                "the graph has a cycle or is out of order" if is_later else "nothing produces it"
            )
            raise FormatError(
                f"it refers to {name!r:.200}, but no earlier node has that name: {cause}"
            )
        if index >= len(self.outputs[name]):
            raise FormatError(f"it reads output {index} of {name!r:.200}, which has none such")
        return self.outputs[name][index]

    def _graph(self, name: str) -> Graph:
        listed, results = self.record.items("parameters"), self.record.items("result")
        parameters, outputs = list(map(self._value, listed)), list(map(self._value, results))
        if not results or not all(isinstance(entry, str) for entry in (*listed, *results)):
            raise FormatError(
                "'parameters' and 'result' must list node names, and a result at least"
            )
        if len({entry in self.result_names for entry in results}) > 1:
            raise FormatError("'result' mixes Result nodes with others")
        # Inputs and outputs are found by name, and friendly names may repeat.
        counts = Counter(x.name for x in parameters)
        for entry, x in zip(listed, parameters, strict=True):
            x.call.name = x.name if counts[x.name] == 1 else entry
        names = [self.result_names.get(entry, "") for entry in results]
        named = names if all(names) and len(set(names)) == len(names) else None
        return Graph(
            parameters, outputs, name, output_names=named, keep=self.kept + self.last_collective
        )


@cache
def _takes(reader: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(reader).bind(*[None] * (count + 1))
    except TypeError:
        return False
    return True


def _waiting(outputs: Sequence[Value], after: Sequence[Call]) -> Sequence[Value]:
    """The same values, computed only after some calls."""
    call = outputs[0].call
    if not call.name and tuple(outputs) == call.outputs and not isinstance(call.op, Terminal):
        return call.op.apply(*call.inputs, after=after).outputs
    return [ops.identity(y, after=after) for y in outputs]
