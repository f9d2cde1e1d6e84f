"""What the inspector says about a node, a group or a graph, as plain data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench import analysis
from workbench.common.wording import amount, duration, exact_elements, exact_number, plural
from workbench.drawing.accents import Accents, seconds_of
from workbench.drawing.describe import (
    attribute_text,
    attributes_of,
    data_of,
    element_count,
    file_attributes,
    operand_names,
    summary_of,
    weights_of,
)
from workbench.drawing.groups import Hierarchy
from workbench.drawing.scopes import Group
from workbench.ir import Constant, Graph, Node, NodePath, Ref, Terminal, WorkbenchError
from workbench.ir.paths import all_paths, control_bodies, graph_at, with_control_bodies
from workbench.ir.provenance import Origin, ancestry, sources
from workbench.profiling.breakdown import emulated_gpu
from workbench.profiling.costs import modelled_cost
from workbench.rewrite.lineage import counterpart_paths, rewrites_of, selection_of, source_nodes
from workbench.ui.inputs import extents_text
from workbench.ui.inspecting.computing import Computed
from workbench.ui.inspecting.report import (
    FIRST_FEW,
    Report,
    Row,
    Section,
    colour_of,
    link,
    remark,
    report,
    row,
    section,
    target,
)
from workbench.ui.inspecting.value_sections import run_sections, value_sections, weight_sections
from workbench.ui.node_view import Subject

SLOWEST_SHOWN = 6
MOST_NEAR_MISSES = 5
LONGEST_OPERAND = 6  # elements of a constant that is written out among a node's inputs


@dataclass
class Inspection:
    """`computed` is a run of `graph`, once the user has asked for one."""

    subject: Subject
    graph: Graph
    extents: dict[str, int]
    heat: Accents
    computed: Computed | None = None
    explains: bool = True  # whether asking why a node was not fused is quick

    def of_graph(self) -> Report:
        graph = self.graph
        terminals = (("Inputs", graph.parameters), ("Outputs", graph.results))
        listed = [
            section(title, (row(n.name, n.type, node=n.id) for n in nodes), FIRST_FEW)
            for title, nodes in terminals
        ]
        totals, slowest, ops = self._of_many(graph.order)
        metadata = section("Metadata", _metadata_rows(graph.metadata), FIRST_FEW)
        run = list(run_sections(self.computed))
        # The answer to the button that was just pressed must not lie below the fold.
        first = (
            [*run, totals, slowest, *listed] if self.computed else [totals, slowest, *listed, *run]
        )
        made = "" if graph is self.subject.source else "The graph after passes. "
        about = made + "Select a node to inspect it."
        return report(graph.name, "", [*first, ops, metadata], about=about)

    def of_group(self, level: Hierarchy, group: Group) -> Report:
        """`level` is the hierarchy of the graph, or of the body that holds the group."""
        graph = graph_at(self.graph, level.prefix)
        folded = level.constants_of(group)
        defaults = (source for id in folded for source in level.outline.producers[id])
        nodes = [graph.nodes[id] for id in (*group.members, *folded, *defaults)]
        scope, label, inside = "/".join(group.scope), group.label, []
        if level.prefix:
            owner = NodePath.at(self.graph, level.prefix[:-1])
            role = list(owner.node.op.bodies)[level.prefix[-1]]
            label, inside = label if group.parent else role, [link(owner, role)]
        sections = [section("Inside", inside), *self._of_many(nodes, is_timed=not level.prefix)]
        return report(label, scope * (scope != label), sections)

    def of_node(self, path: NodePath) -> Report:
        node = path.node
        values = [*weight_sections(path), *value_sections(path, self.computed)]
        structure = [*self._operands(path), _in_file(node), *self._bodies(node)]
        is_spoilt = any(each.get("alarm") for each in values)
        itself, history = (
            values + structure if is_spoilt else structure + values,
            self._history(path),
        )
        # Of a node that passes made, the first question is where it came from.
        middle = [*itself, *history] if self.graph is self.subject.source else [*history, *itself]
        first = [
            _inside(path),
            _in_python(node),
            self._forward_nodes(node),
            self._cost(path),
            *self._kernels(path),
        ]
        sections, about = [*first, *middle, *self._near_misses(path)], summary_of(type(node.op))
        return report(node.op.label, node.name, sections, about=about, family=colour_of(node))

    def _bodies(self, node: Node) -> list[Section]:
        if not (inner := [each for body in control_bodies(node) for each in body.order]):
            return []
        totals, _, ops = self._of_many(inner, is_timed=False)
        return [totals | {"title": "Totals inside"}, ops | {"title": "Ops inside"}]

    def _of_many(self, nodes: Iterable[Node], is_timed: bool = True) -> list[Section]:
        """With all that their bodies hold. Times are known only of the outermost nodes."""
        nodes = list(nodes)
        working = [node for node in with_control_bodies(nodes) if not isinstance(node.op, Terminal)]
        totals = [row("nodes", f"{len(working):,}")]
        if weights := weights_of(nodes):
            elements, nbytes = sum(map(element_count, weights)), sum(w.nbytes for w in weights)
            totals.append(row("weights", f"{amount(elements)} ({amount(nbytes, 'B')})"))
        timed = [node for node in nodes if is_timed and node.id in self.heat]
        if seconds := seconds_of(self.heat, (node.id for node in timed)):
            is_whole = len(nodes) == len(self.graph.order)
            whole = row("time in nodes", duration(seconds), self._emulation)
            totals.append(whole if is_whole else self._time(seconds))
        timed.sort(key=self._seconds, reverse=True)
        slowest = (self._link(n, duration(self._seconds(n))) for n in timed[:SLOWEST_SHOWN])
        counts = Counter(node.op.label for node in working)
        examples = {node.op.label: node for node in working}
        ops = (row(op, f"{n:,}", family=colour_of(examples[op])) for op, n in counts.most_common())
        return [section("Totals", totals), section("Slowest", slowest), section("Ops", ops)]

    def _link(self, node: Node, value: object = "") -> Row:
        return link(NodePath(node, self.graph), value)

    def _seconds(self, node: Node) -> float:
        return seconds_of(self.heat, [node.id])

    def _time(self, seconds: float, note: str = "") -> Row:
        share = seconds / seconds_of(self.heat, self.heat)
        percent = f"{share:.1%}" if share >= 0.001 else "<0.1%"
        notes = note, self._emulation
        return row("time", f"{duration(seconds)} ({percent})", "; ".join(filter(None, notes)))

    @property
    def _emulation(self) -> str:
        gpu = self.subject.profile and emulated_gpu(self.subject.profile)
        return f"emulated: not {gpu}'s" if gpu else ""

    def _forward_nodes(self, node: Node) -> Section:
        origins = sources(filter(_is_gradient, ancestry([node.origin])))
        return section("Gradient of", (_source_row(self.subject.source, o) for o in origins))

    def _cost(self, path: NodePath) -> Section:
        node, rows = path.node, []
        if not path.owner and (seconds := self._seconds(node)):
            is_own = self.graph is self.subject.final
            note = "" if is_own else "its share of the kernels that it is in"
            rows.append(self._time(seconds, note))
        flops, moved = modelled_cost(path.graph, node, self.extents) or (0, 0)
        if (flops or moved) and not control_bodies(node):  # whose cost lies in those
            used = {name for type in path.graph.input_types(node) for name in type.symbols}
            at = extents_text({name: n for name, n in self.extents.items() if name in used})
            figures = f"{amount(flops, 'FLOP')}, " * bool(flops) + amount(moved, "B")
            rows.append(row("modelled", figures, at and f"at {at}"))
        return section("Cost", rows)

    def _operands(self, path: NodePath) -> Iterator[Section]:
        node, graph = path.node, path.graph
        names = dict(enumerate(operand_names(node.op)))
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
            _operand_row(names.get(i, f"#{i}"), path.sibling(ref.node), ref)
            for i, ref in enumerate(node.inputs)
        ]
        waits = map(path.sibling, node.after)
        inputs += [row("after", "", each.node.name, node=target(each)) for each in waits]
        yield section("Inputs", inputs)
        outputs = []
        for index, result in enumerate(node.types):
            known = result.content is not None and not isinstance(node.op, Constant)
            content = ", ".join("?" if x is None else str(x) for x in result.content or ())
            label = f"#{index}" if len(node.types) > 1 else "type"
            outputs.append(row(label, result, f"holds [{content}]" if known else ""))
            outputs += [row("tensor", name) for name in node.origin.tensor_names(index)]
        users = (link(path.sibling(user.id)) for user in graph.dependents(node))
        yield section("Outputs", [*outputs, *users])

    def _history(self, path: NodePath) -> Iterator[Section]:
        node, trace, source = path.node, self.subject.trace, self.subject.source
        if trace is not None and self.graph is not source:
            made_from = [] if path.owner else source_nodes(trace, node)
            paths = [NodePath(each, source) for each in made_from]
            paths = paths or counterpart_paths(source, trace, selection_of(path))
            yield section("Source nodes", (link(each) | {"stage": "source"} for each in paths))
        elif node.origin.node is None and not node.origin.source and not _is_gradient(node.origin):
            rows = [_source_row(source, origin) for origin in sources([node.origin])]
            yield section("Source nodes", rows)
        if trace is None:
            return
        became = counterpart_paths(trace.graph, trace, selection_of(path))
        if [each.address for each in became] != [path.address]:
            rows = [link(each) | {"stage": "final"} for each in became]
            yield section("Became", rows or [row("nothing: it was removed")])
        steps = [] if path.owner else rewrites_of(trace, node)
        yield section(
            "Rewrites", (row(s.rule, f"#{s.index}", s.description, step=s.index) for s in steps)
        )

    def _kernels(self, path: NodePath) -> Iterator[Section]:
        executable = self.subject.executable
        if executable is None or isinstance(path.node.op, Terminal):
            return
        if path.owner and path.owner.node.op.inlines_body:
            path = path.owner
        final = executable.trace.graph
        heirs = counterpart_paths(final, executable.trace, selection_of(path))
        # An id alone would also fit the nodes of each body.
        places = {_identity(each.node): each for heir in heirs for each in heir.descend()}
        declined = [each for each in executable.host_nodes if _identity(each.node) in places]
        yield section("Runs on the host", (row(e.node.op.label, "", e.reason) for e in declined))
        kernels = [k for k in executable.kernels if _identity(k.node) in places]
        if not kernels:
            kernels = [k for k in executable.kernels if places.keys() & _folded_into(k)]
            places = {_identity(each.node): each for each in all_paths(final)} if kernels else {}
        if executable.backend.is_peer:
            yield _engine_kernels(executable.device_name, kernels, bool(path.owner))
        elif kernels:
            rows = [row(k.name, "", plural(len(k.origins), "source node")) for k in kernels]
            for each, kernel in zip(rows, kernels, strict=True):
                if place := places.get(_identity(kernel.node)):
                    each |= {"node": target(place), "stage": "final"}
            yield section("Kernel", rows, button=["Read and edit", "open_kernel"])
            reasons = dict(getattr(kernels[0], "declined", ()))
            yield section(
                "Kernels passed over", (row(name, "", why) for name, why in reasons.items())
            )

    def _near_misses(self, path: NodePath) -> Iterator[Section]:
        title, subject, node = "Why not fused?", self.subject, path.node
        is_peer = subject.executable and subject.executable.backend.is_peer  # its rules, not ours
        if path.owner or is_peer or isinstance(node.op, Terminal):
            return
        if not self.explains:
            yield section(title, button=["Run the passes to find out", "explain"])
            return
        try:
            misses = analysis.why_not(subject.trace or self.graph, node.id)
        except WorkbenchError as error:  # a graph that the passes refuse can still be inspected
            yield section(title, [remark(str(error))])
            return
        rows = [row(miss.rule, "", miss.reason) for miss in misses[:MOST_NEAR_MISSES]]
        if misses.node is None:
            rows = [remark("The passes remove this node.")]
        elif misses.node.id != node.id:
            rows.insert(0, remark(f"The passes make it part of the {misses.node}."))
        yield section(title, rows or [remark("No rule comes near to applying.")])


def _engine_kernels(engine: str, kernels: Sequence[Any], is_in_body: bool) -> Section:
    rows = []
    for kernel in kernels:
        fused = f"fuses {len(kernel.origins)} nodes" if len(kernel.origins) > 1 else "not fused"
        name = kernel.name * (kernel.name != kernel.op)
        note = " · ".join(filter(None, [name, kernel.implementation]))
        place = {"node": kernel.node.id, "stage": "final"}
        rows.append(row(kernel.op, "helper" if kernel.is_helper else fused, note) | place)
    if not rows and not is_in_body:
        rows = [remark("None: the engine folded this node, dropped it or merged it with another.")]
    return section(f"Kernels of {engine}", rows)


def _inside(path: NodePath) -> Section:
    rows = []
    while path.owner:
        rows.append(link(path.owner, path.role))
        path = path.owner
    return section("Inside", rows)


def _in_python(node: Node) -> Section:
    """The lines that made it, and then the callers of the first."""
    lines = node.locations
    rows = [row("module", path)] if (path := node.module_path) else []
    rows += [row("line", x.short, x.code) for x in lines]
    rows += [row("called by", x.short, x.code) for first in lines[:1] for x in first.stack[1:]]
    return section("Python", rows, first=3)


def _in_file(node: Node) -> Section:
    """The node as other tools print it, and the calls of local functions that it lies in."""
    source = node.origin.source
    rows: list[Row] = []
    while source is not None:
        op = ".".join(filter(None, [source.domain, source.op_type]))
        attributes = {} if rows else file_attributes(source)
        rows.append(
            row("called by" if rows else "op", op, source.name * (source.name != node.name))
        )
        rows += [row(name, _attribute(value)) for name, value in attributes.items()]
        source = source.caller
    return section("In the ONNX file", rows)


def _source_row(source: Graph, origin: Origin) -> Row:
    """A link, unless the node was gone before this trace began."""
    node = None if origin.node is None else source.nodes.get(origin.node)
    return link(NodePath(node, source)) if node and node.origin is origin else row(origin.name)


def _is_gradient(origin: Origin) -> bool:
    return origin.node is None and origin.name.startswith("gradient of ")


def _metadata_rows(metadata: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[Row]:
    """What the file says of itself, such as its producer. Each format has a key of its own."""
    for key, value in metadata.items():
        if isinstance(value, Mapping):
            yield from _metadata_rows(value, (*path, key))
        elif isinstance(value, str | int | float):
            yield row(" ".join((*path, key)[bool(path) :]).strip(), value)


def _identity(node: Node) -> tuple[int, Origin]:
    return node.id, node.origin


def _folded_into(kernel: Any) -> set[tuple[int, Origin]]:
    """Nodes such as transposes, which a kernel does by the way it reads its operands."""
    return set(map(_identity, getattr(kernel, "folded", ())))


def _operand_row(label: str, producer: NodePath, ref: Ref) -> Row:
    node, shown = producer.node, producer.node.types[ref.output]
    if (data := data_of(producer.graph, node)) and element_count(data) <= LONGEST_OPERAND:
        literal = f"= {exact_elements(data.array)}"
        return row(label, shown, node=target(producer), detail=literal)
    op = f"{node.op.label} " * (node.op.label not in node.name)
    note = f"{op}{node.name}" + f", output {ref.output}" * (len(node.types) > 1)
    return row(label, shown, note, node=target(producer))


def _attribute(value: Any) -> str:
    if isinstance(value, Graph):
        inner = with_control_bodies(value.order)
        return f"a graph of {plural(sum(not isinstance(n.op, Terminal) for n in inner), 'node')}"
    return attribute_text(value, exact_number)
