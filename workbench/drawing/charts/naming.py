"""The words and colours that stand for counters in every chart."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import takewhile

from workbench.common.wording import amount, duration, plural
from workbench.drawing.theme import FAMILIES, family_of
from workbench.ir import Node, Op, Terminal
from workbench.profiling.breakdown import Row, op_of
from workbench.runtime import Counter, Profile, Timing

NO_FAMILY = "border"  # the colour of work that is no node's, such as a transfer
_MOST_SOURCES = 4


def main_op(node: Node) -> Op:
    """Of the ops fused in a node, the one that says most about it."""
    if not node.op.inlines_body:
        return node.op
    inner = (each.op for body in node.op.bodies.values() for each in body.order)
    work = (op for op in inner if not isinstance(op, Terminal))
    return min(work, key=_rank, default=node.op)


def op_type(profile: Profile, counter: Counter) -> str:
    node = _node(profile, counter.node)
    return main_op(node).label if node and counter.kind != "transfer" else op_of(counter)


def role_of(profile: Profile, nodes: Iterable[int | None]) -> str:
    """The colour of the first of these nodes, which are of the graph that ran or of its source."""
    node = _node(profile, next(iter(nodes), None))
    return family_of(main_op(node)) if node and not isinstance(node.op, Terminal) else NO_FAMILY


def place_of(profile: Profile, counter: Counter) -> str:
    """Where in the model a counter's work is. A generated name says less than a scope."""
    node = _node(profile, counter.node)
    made_from = profile.executable.trace.history.sources.of(node) if node else []
    if not made_from:
        return ""
    main = min(made_from, key=lambda each: (isinstance(each.op, Terminal), _rank(each.op), each.id))
    if main.module_path:
        return main.module_path
    return f"{main.scope}/{main.name}" if main.scope and "/" not in main.name else main.name


def title_of(counter: Counter) -> str:
    return counter.name + f" ({op_of(counter)})" * (op_of(counter) not in counter.name)


def describe(counter: Counter) -> str:
    """A few lines on one counter."""
    calls = f" in {counter.calls:,} calls" * (counter.calls > 1)
    origins = f"from {listed(counter.origins)}" if counter.origins else ""
    if lines := counter.locations:
        origins += f", at {listed([location.short for location in lines])}"
    return "\n".join(
        [
            title_of(counter),
            timing_text(counter.time) + calls,
            rates(counter),
            counter.shapes,
            origins,
        ]
    )


def describe_row(row: Row) -> str:
    calls = f" in {plural(row.calls, 'call')}" if row.calls else ""
    return "\n".join([row.label, timing_text(row.time) + calls, rates(row)])


def timing_text(time: Timing) -> str:
    return duration(time.median) + f", spread {duration(time.spread)}" * (len(time.samples) > 1)


def rates(work: Counter | Row) -> str:
    counts = {"FLOP/s": work.flops, "B/s": work.bytes} if work.time.median else {}
    known = [amount(count / work.time.median, unit) for unit, count in counts.items() if count]
    return f"{', '.join(known)} (modelled work)" if known else ""


def listed(names: Sequence[str]) -> str:
    """The first in full, and a few more without the scope that all share."""
    rest = len(names) - _MOST_SOURCES
    shown = [*names[:1], *without_common_scope(names[:_MOST_SOURCES])[1:]]
    return ", ".join(shown) + f" and {rest:,} more" * (rest > 0)


def without_common_scope(names: Sequence[str]) -> list[str]:
    """Paths without the start that they share. Names that are no paths stay as they are."""
    scopes = {tuple(name.split("/")[:-1]) for name in names if "/" in name}
    columns = zip(*scopes, strict=False) if len(set(names)) > 1 else ()
    start = "/".join(parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, columns))
    return [f"…{name.removeprefix(start)}" if start and "/" in name else name for name in names]


def _rank(op: Op) -> int:
    return FAMILIES.index(family_of(op))


def _node(profile: Profile, id: int | None) -> Node | None:
    trace = profile.executable.trace
    return None if id is None else trace.graph.nodes.get(id) or trace.source.nodes.get(id)
