"""`workbench show`: describe a model, or draw it to a file."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any

from workbench import analysis, api
from workbench.analysis.summaries import constant_bytes
from workbench.cli.options import add_shape_option
from workbench.common.wording import amount, plural, printable
from workbench.formats.loading import load_graph
from workbench.ir import Graph, Terminal, to_text
from workbench.ir.paths import with_control_bodies
from workbench.ops.foreign import fault_of

MOST_LISTED = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an ONNX, nGraph JSON or .wbg file")
    parser.add_argument("-o", "--output", help="draw to this .svg, .png or .dot file")
    subject = parser.add_mutually_exclusive_group()
    subject.add_argument("--text", action="store_true", help="print every node")
    subject.add_argument(
        "--diff",
        metavar="OTHER",
        help="compare the model with this one; as for diff, the exit status is 1 if they differ "
        "and 2 on an error",
    )
    parser.add_argument(
        "--expand", nargs="*", metavar="GROUP", help="open these groups, or all if none is named"
    )
    parser.add_argument("--theme", choices=("light", "dark"), default="light")
    add_shape_option(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.diff:
        arguments.error_status = 2  # as 1 says that the models differ
    shapes = dict(arguments.shape)
    graph = _load(arguments.model, shapes)
    diff = analysis.diff(graph, _load(arguments.diff, shapes)) if arguments.diff else None
    if arguments.output:
        expand = arguments.expand or arguments.expand is not None
        api.draw(
            graph if diff is None else diff, arguments.output, expand=expand, theme=arguments.theme
        )
    if arguments.text:
        print(to_text(graph))
    elif not arguments.output:
        print(_summary(graph) if diff is None else diff)
    return 1 if diff else 0


def _load(path: str, shapes: Mapping[str, Any]) -> Graph:
    """An ill-typed model is the one that most needs looking at."""
    graph = load_graph(path, shapes, strict=False)
    faulty = [node for node in with_control_bodies(graph.order) if fault_of(node.op)]
    lines = [f"{path}: {node} is invalid: {fault_of(node.op)}" for node in faulty[:MOST_LISTED]]
    if len(faulty) > MOST_LISTED:
        lines.append(f"{path}: {len(faulty) - MOST_LISTED:,} more nodes are invalid.")
    for line in lines:
        print(printable(line), file=sys.stderr)
    return graph


def _summary(graph: Graph) -> str:
    nodes_at_any_depth = with_control_bodies(graph.order)
    counts = Counter(n.op.label for n in nodes_at_any_depth if not isinstance(n.op, Terminal))
    weights = amount(constant_bytes(graph.order), "B")
    lines = [f"{graph.name}: {plural(counts.total(), 'op')}, {weights} of constants"]
    for title, nodes in (("Inputs", graph.parameters), ("Outputs", graph.results)):
        lines += [title, *(f"  {node.name}: {node.type}" for node in nodes[:MOST_LISTED])]
        if len(nodes) > MOST_LISTED:
            lines.append(f"  and {len(nodes) - MOST_LISTED:,} more")
    lines += ["Ops", *(f"  {count:>6,} {op}" for op, count in counts.most_common())]
    return "\n".join(map(printable, lines))
