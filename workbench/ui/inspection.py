"""What the inspector says about a node, a group or a graph, as plain data."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from workbench import analysis
from workbench.drawing.accents import Accents, seconds_of
from workbench.drawing.describe import (
    attribute_text,
    attributes_of,
    literal_text,
    operand_names,
    summary_of,
)
from workbench.drawing.heat import modelled_cost
from workbench.drawing.picture import hierarchy_of
from workbench.drawing.scopes import Group
from workbench.drawing.theme import family_of
from workbench.ir import Constant, Graph, Node, Ref, Terminal, WorkbenchError
from workbench.ir.provenance import Origin, ancestry, sources
from workbench.ir.wording import amount, duration, plural
from workbench.ui.inputs import extents_text
from workbench.ui.lineage import counterparts, rewrites_of, source_nodes
from workbench.ui.node_view import Subject
from workbench.ui.values import Summary, summarise

MOST_ROWS = 500
FIRST_ROWS = 30  # the others are behind a button
FIRST_TERMINALS = 5
MOST_HISTOGRAMS = 60
LONGEST_LITERAL = 32  # elements; a larger constant is weights, and stays out of the browser
LONGEST_VALUE = 1000
SLOWEST_SHOWN = 6
MOST_NEAR_MISSES = 5
_COMPUTE_VALUES = ["Compute values", "compute_values"]  # a button's label and action

Row = dict[str, Any]  # label, value and note; `node` or `step` makes it a link
Section = dict[str, Any]  # title, rows and how many show at first; perhaps a histogram or a button
Report = dict[str, Any]  # title, name, about, family and sections


def row(label: str, value: object = "", note: str = "", **links: Any) -> Row:
    shown = {"label": label, "value": str(value), "note": note}
    return {key: text[:LONGEST_VALUE] for key, text in shown.items()} | links


def section(
    title: str, rows: Iterable[Row] = (), first: int = FIRST_ROWS, **extras: Any
) -> Section:
    listed = list(rows)
    if len(listed) > MOST_ROWS + 1:
        listed[MOST_ROWS:] = [row(f"and {len(listed) - MOST_ROWS:,} more")]
    return {"title": title, "rows": listed, "first": first} | extras


def _report(title: str, name: str, sections: Iterable[Section], **extras: str) -> Report:
    filled = [
        each for each in sections if each["rows"] or "button" in each or each.get("histogram")
    ]
    return {"title": title[:200], "name": name[:LONGEST_VALUE], "sections": filled} | extras


def _family(node: Node) -> str:
    return "border" if isinstance(node.op, Terminal) else family_of(node.op)


def _link(node: Node, value: object = "") -> Row:
    return row(node.op.label, value, node.name, node=node.id, family=_family(node))


@dataclass
class Inspection:
    """`values` holds the summaries of one run of `graph`, once the user has asked for them."""

    subject: Subject
    graph: Graph
    extents: dict[str, int]
    heat: Accents
    values: Mapping[Ref, Summary] | None = None
    explains: bool = True  # whether asking why a node was not fused is quick

    def of_graph(self) -> Report:
        graph = self.graph
        terminals = (("Inputs", graph.parameters), ("Outputs", graph.results))
        listed = [
            section(title, (row(n.name, n.type, node=n.id) for n in nodes), FIRST_TERMINALS)
            for title, nodes in terminals
        ]
        totals, slowest, ops = self._of_many(graph.order)
        metadata = section("Metadata", _metadata_rows(graph.metadata), FIRST_TERMINALS)
        sections = [totals, slowest, *listed, self._nonfinite(), ops, metadata]
        made = "" if graph is self.subject.source else "The graph after passes. "
        about = made + "Select a node to inspect it."
        return _report(graph.name, "", sections, about=about)

    def of_group(self, group: Group) -> Report:
        ids = [*group.members, *hierarchy_of(self.graph).constants_of(group)]
        sections = self._of_many([self.graph.nodes[id] for id in ids])
        scope = "/".join(group.scope)
        return _report(group.label, scope * (scope != group.label), sections)

    def of_node(self, node: Node) -> Report:
        itself, history = [*self._operands(node), *self._values(node)], list(self._history(node))
        # Of a node that passes made, the first question is where it came from.
        middle = itself + history if self.graph is self.subject.source else history + itself
        first = [self._forward_nodes(node), self._cost(node), *self._kernels(node)]
        return self._titled(node, [*first, *middle, *self._near_misses(node)])

    def of_inner_node(self, node: Node, owner: Node) -> Report:
        """A node of a body. Its ids mean nothing outside the body, so only its owner is a link."""
        sections = list(self._operands(node))
        for each in (each for listed in sections for each in listed["rows"]):
            each.pop("node", None)
        return self._titled(node, [section("Inside", [_link(owner)]), *sections])

    def _titled(self, node: Node, sections: list[Section]) -> Report:
        about = summary_of(type(node.op))
        return _report(node.op.label, node.name, sections, about=about, family=_family(node))

    def _of_many(self, nodes: Iterable[Node]) -> list[Section]:
        nodes = list(nodes)
        working = [node for node in nodes if not isinstance(node.op, Terminal)]
        constants = [node.type for node in nodes if isinstance(node.op, Constant)]
        totals = [row("nodes", f"{len(working):,}")]
        if constants:
            elements = sum(t.size for t in constants if isinstance(t.size, int))
            nbytes = sum(t.nbytes for t in constants if isinstance(t.nbytes, int))
            totals.append(row("weights", f"{amount(elements)} ({amount(nbytes, 'B')})"))
        if seconds := seconds_of(self.heat, (node.id for node in working)):
            is_whole = len(nodes) == len(self.graph.order)
            totals.append(
                row("time in nodes", duration(seconds)) if is_whole else self._time(seconds)
            )
        timed = sorted((n for n in working if n.id in self.heat), key=lambda n: -self._seconds(n))
        slowest = (_link(node, duration(self._seconds(node))) for node in timed[:SLOWEST_SHOWN])
        counts = Counter(node.op.label for node in working)
        examples = {node.op.label: node for node in working}
        ops = (row(op, f"{n:,}", family=_family(examples[op])) for op, n in counts.most_common())
        return [section("Totals", totals), section("Slowest", slowest), section("Ops", ops)]

    def _seconds(self, node: Node) -> float:
        return seconds_of(self.heat, [node.id])

    def _time(self, seconds: float, note: str = "") -> Row:
        share = seconds / seconds_of(self.heat, self.heat)
        percent = f"{share:.1%}" if share >= 0.001 else "<0.1%"
        return row("time", f"{duration(seconds)} ({percent})", note)

    def _nonfinite(self) -> Section:
        """Where NaN and infinity arise: the nodes that give some, though they are given none."""
        title = "NaN and infinity"
        if self.values is None:
            return section(title, button=_COMPUTE_VALUES)
        spoilt = {ref for ref, each in self.values.items() if each.nans or each.infinities}
        rows = [
            _link(node) | {"alarm": True}
            for node in self.graph.order
            if spoilt.intersection(node.outputs) and spoilt.isdisjoint(node.inputs)
        ]
        if not rows:
            return section(title, [row("", "", "No computed value holds any.")])
        return section(f"{title} arise at", rows, FIRST_TERMINALS)

    def _forward_nodes(self, node: Node) -> Section:
        origins = sources(filter(_is_gradient, ancestry([node.origin])))
        return section("Gradient of", (_source_row(self.subject.source, o) for o in origins))

    def _cost(self, node: Node) -> Section:
        rows = []
        if seconds := self._seconds(node):
            is_own = self.graph is self.subject.final
            note = "" if is_own else "its share of the kernels that it is in"
            rows.append(self._time(seconds, note))
        flops, moved = modelled_cost(self.graph, node, self.extents) or (0, 0)
        if flops or moved:
            used = {name for type in self.graph.input_types(node) for name in type.symbols}
            at = extents_text({name: n for name, n in self.extents.items() if name in used})
            figures = f"{amount(flops, 'FLOP')}, " * bool(flops) + amount(moved, "B")
            rows.append(row("modelled", figures, at and f"at {at}"))
        return section("Cost", rows)

    def _operands(self, node: Node) -> Iterator[Section]:
        graph, names = self.graph, dict(enumerate(operand_names(node.op)))
        attributes = {} if isinstance(node.op, Terminal) else attributes_of(node.op)
        yield section(
            "Attributes",
            (
                row(name, _attribute(value))
                for name, value in attributes.items()
                if name in node.op.stated_attributes or value not in ((), "", None)
            ),
        )
        inputs = [
            row(names.get(i, f"#{i}"), graph.type_of(ref), _origin(graph, ref), node=ref.node)
            for i, ref in enumerate(node.inputs)
        ]
        inputs += [row("after", "", graph.nodes[id].name, node=id) for id in node.after]
        yield section("Inputs", inputs)
        outputs = []
        for index, result in enumerate(node.types):
            known = result.content is not None and not isinstance(node.op, Constant)
            content = ", ".join("?" if x is None else str(x) for x in result.content or ())
            label = f"#{index}" if len(node.types) > 1 else "type"
            outputs.append(row(label, result, f"holds [{content}]" if known else ""))
        yield section("Outputs", outputs + list(map(_link, graph.dependents(node))))

    def _values(self, node: Node) -> Iterator[Section]:
        if isinstance(node.op, Constant):
            tensor = node.op.tensor
            if literal := literal_text(tensor, LONGEST_LITERAL):
                yield section("Values", [row("", literal)])
            else:
                yield _histogram("Values", summarise(tensor.array))
            return
        operands = (self.graph.nodes[ref.node].op for ref in node.inputs)
        tensors = [op.tensor for op in operands if isinstance(op, Constant)]
        largest = max(tensors, key=lambda tensor: math.prod(tensor.type.static_shape), default=None)
        if largest and largest.type.content is None and largest.type.size != 1:
            yield _histogram("Weights", summarise(largest.array), str(largest.type))
        if self.values is None:
            yield section("Values", button=_COMPUTE_VALUES)
            return
        for ref in node.outputs[:MOST_HISTOGRAMS]:
            title = f"Values of output {ref.output}" if len(node.types) > 1 else "Values"
            yield _histogram(title, self.values[ref])

    def _history(self, node: Node) -> Iterator[Section]:
        trace, source = self.subject.trace, self.subject.source
        if trace is not None and self.graph is not source:
            yield section("Source nodes", map(_link, source_nodes(trace, node)))
        elif node.origin.node is None and not _is_gradient(node.origin):
            rows = [_source_row(source, origin) for origin in sources([node.origin])]
            yield section("Source nodes", rows)
        if trace is None:
            return
        if node.id not in trace.graph.nodes:
            became = [trace.graph.nodes[id] for id in counterparts(trace.graph, trace, node.id)]
            yield section("Became", list(map(_link, became)) or [row("nothing: it was removed")])
        steps = rewrites_of(trace, node)
        yield section(
            "Rewrites", (row(s.rule, f"#{s.index}", s.description, step=s.index) for s in steps)
        )

    def _kernels(self, node: Node) -> Iterator[Section]:
        executable = self.subject.executable
        if executable is None or isinstance(node.op, Terminal):
            return
        ids = set(counterparts(executable.trace.graph, executable.trace, node.id))
        declined = [each for each in executable.host_nodes if each.node.id in ids]
        yield section("Runs on the host", (row(e.node.op.label, "", e.reason) for e in declined))
        kernels = [k for k in executable.kernels if k.node.id in ids]
        kernels = kernels or [k for k in executable.kernels if ids & _folded_into(k)]
        if kernels:
            rows = (
                row(k.name, "", plural(len(k.origins), "source node"), node=k.node.id)
                for k in kernels
            )
            yield section("Kernel", rows, button=["Read and edit", "open_kernel"])
            reasons = dict(getattr(kernels[0], "declined", ()))
            yield section(
                "Kernels passed over", (row(name, "", why) for name, why in reasons.items())
            )

    def _near_misses(self, node: Node) -> Iterator[Section]:
        title, subject = "Why not fused?", self.subject
        if isinstance(node.op, Terminal):
            return
        if not self.explains:
            yield section(title, button=["Run the passes to find out", "explain"])
            return
        try:
            misses = analysis.why_not(subject.trace or self.graph, node.id)
        except WorkbenchError as error:  # a graph that the passes refuse can still be inspected
            yield section(title, [row("", "", str(error))])
            return
        rows = [row(miss.rule, "", miss.reason) for miss in misses[:MOST_NEAR_MISSES]]
        if misses.node is None:
            rows = [row("", "", "The passes remove this node.")]
        elif misses.node.id != node.id:
            rows.insert(0, row("", "", f"The passes make it part of the {misses.node}."))
        yield section(title, rows or [row("", "", "No rule comes near to applying.")])


def _source_row(source: Graph, origin: Origin) -> Row:
    """A link, unless the node was gone before this trace began."""
    node = None if origin.node is None else source.nodes.get(origin.node)
    return _link(node) if node and node.origin is origin else row(origin.name)


def _is_gradient(origin: Origin) -> bool:
    return origin.node is None and origin.name.startswith("gradient of ")


def _metadata_rows(metadata: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[Row]:
    """What the file says of itself, such as its producer. Each format has a key of its own."""
    for key, value in metadata.items():
        if isinstance(value, Mapping):
            yield from _metadata_rows(value, (*path, key))
        elif isinstance(value, str | int | float):
            yield row(" ".join((*path, key)[bool(path) :]).strip(), value)


def _folded_into(kernel: Any) -> set[int]:
    """Nodes such as transposes, which a kernel does by the way it reads its operands."""
    return {node.id for node in getattr(kernel, "folded", ())}


def _origin(graph: Graph, ref: Ref) -> str:
    node = graph.nodes[ref.node]
    if isinstance(node.op, Constant) and (literal := literal_text(node.op.tensor)):
        return f"= {literal}"
    op = f"{node.op.label} " * (node.op.label not in node.name)
    return f"{op}{node.name}" + f", output {ref.output}" * (len(node.types) > 1)


def _attribute(value: Any) -> str:
    if isinstance(value, Graph):
        return f"a graph of {plural(value.op_counts().total(), 'node')}"
    return attribute_text(value)


def _histogram(title: str, summary: Summary, type: str = "") -> Section:
    rows = [row("type", type)] if type else []
    if summary.size == 1 and summary.histogram:
        return section(title, [row("value", f"{summary.low:.9g}")])
    if summary.histogram:
        rows.append(row("mean", f"{summary.mean:.3g} ± {summary.deviation:.3g}"))
    counts = (("zeros", summary.zeros), ("NaN", summary.nans), ("infinite", summary.infinities))
    rows += [
        row(label, f"{count:,} of {summary.size:,}", alarm=label != "zeros")
        for label, count in counts
        if count
    ]
    limits = [f"{summary.low:.4g}", f"{summary.high:.4g}"]
    return section(title, rows, histogram=summary.histogram, limits=limits)
