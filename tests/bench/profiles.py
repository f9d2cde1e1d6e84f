"""Profiles with times that were chosen, not measured."""

import numpy as np

import workbench as wb
from workbench.runtime import BufferUse, Event, Profile, Timing

MILLISECOND = 1e-3
TEXT = "x: f32[4, 4]\nproduct = MatMul(x, w)\npositive = Relu(product)\nagain = MatMul(positive, w)"


def small_graph():
    return wb.parse(TEXT, w=np.eye(4, dtype=np.float32))


def profile_of(executable, milliseconds, scales=(1.0, 2.0, 0.5)):
    """One run for each scale, of the nodes named, back to back and then 1 ms of nothing."""
    graph, runs = executable.trace.graph, []
    for scale in scales:
        run, start = [], 0.0
        for name, time in milliseconds.items():
            node, seconds = graph.node(name), time * scale * MILLISECOND
            flops, moved = node.op.cost(graph.input_types(node), node.types)
            run.append(Event(f"kernel_{len(run)}", "kernel", node.id, start, seconds, flops, moved))
            start += seconds
        runs.append(run)
    lengths = Timing(tuple(run[-1].start + run[-1].duration + MILLISECOND for run in runs))
    buffers = [BufferUse(runs[0][0].node, 128, 64, 0, len(runs[0]) - 1)]
    return Profile(executable, runs, lengths, lengths, buffers)


def small_profile(product=5, positive=1, again=3):
    executable = wb.compile(small_graph(), "interpreter", optimize=False)
    return profile_of(executable, {"product": product, "positive": positive, "again": again})


def profile_with_names(*names):
    value = x = wb.parameter("x", "f32", (4,))
    for name in names:
        value = wb.ops.Relu()(value, name=name)
    executable = wb.compile(wb.Graph([x], [value]), "interpreter", optimize=False)
    return executable.profile(np.ones(4, np.float32), iterations=2)
