"""Runs ONNX models with both GPU families: `python -m tests.gpu.real_models MODEL.onnx ...`.

It prints the error against ONNX Runtime, and the share of the modelled FLOPs that the family's own
kernels run. Inputs come from MODEL.inputs.npz.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

import workbench as wb
from tests.gpu.machines import TARGETS, device_for
from workbench.backends.peers import import_peer
from workbench.numerics import distance
from workbench.runtime.inputs import bind_dims


def own_share(executable, inputs):
    graph = executable.trace.graph
    extents = bind_dims(graph, [inputs[node.name].shape for node in graph.parameters])
    own = {k.node.id for k in executable.kernels if k.family == executable.target}
    flops = Counter()
    for node in graph.order:
        operands, results = (
            [each.substitute(extents) for each in types]
            for types in (graph.input_types(node), node.types)
        )
        flops[node.id in own] += node.op.flops(operands, results)
    return flops[True] / flops.total()


def main(paths):
    for path in map(Path, paths):
        inputs = dict(np.load(path.with_suffix(".inputs.npz")))
        expected = import_peer("onnxruntime").InferenceSession(path).run(None, inputs)
        trace = wb.optimize(wb.load(path))
        for target in TARGETS:
            executable = wb.compile(trace, device=device_for(target), target=target)
            error = max(map(distance, executable(inputs), expected))
            counts = Counter(kernel.candidate for kernel in executable.kernels)
            print(
                f"{path.stem} on {target}: error {error:.1e}, "
                f"{own_share(executable, inputs):.1%} of FLOPs in its own kernels, "
                f"{len(executable.host_nodes)} host nodes, {dict(counts)}",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:])
