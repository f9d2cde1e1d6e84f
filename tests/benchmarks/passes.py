"""What the default passes cost, on a folder of models. `saved_files` measures what they gain.

    python -m tests.benchmarks.passes FOLDER [NAME ...]    time and memory, with and without a check
    python -m tests.benchmarks.passes --scaling            5,000 nodes against 50,000

The folder holds NAME.onnx and NAME.inputs.npz.
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from workbench.analysis import check_trace
from workbench.analysis.summaries import sizes
from workbench.common.wording import duration, table


def timed(work):
    began = time.perf_counter()
    result = work()
    return result, time.perf_counter() - began


def held_bytes(graph):
    """The weights, and all that a trace holds on top of them once its constants are computed."""
    tracemalloc.start()
    trace = wb.optimize(graph)
    for node in trace.graph.order:
        if isinstance(node.op, wb.ir.Constant):
            assert node.op.tensor.array.size == node.type.size
    extra, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    weights = sizes(trace)[0][1].constant_bytes
    return weights, extra


def measure(source):
    inputs, graph = dict(np.load(source.with_suffix(".inputs.npz"))), wb.load(source)
    interpreter = wb.compile(graph, "interpreter", optimize=False)
    one_run = min(timed(lambda: interpreter(inputs))[1] for _ in range(3))
    trace, seconds = timed(lambda: wb.optimize(graph))
    _, checking = timed(lambda: check_trace(trace, inputs))
    weights, extra = held_bytes(graph)
    figures = [duration(seconds), f"{checking / one_run:.1f}", f"{1 + extra / weights:.2f}"]
    return [source.stem, *figures, str(trace.verdicts)]


def chain_model(nodes):
    """Blocks of ten nodes with something to simplify in each, and one value that feeds them all."""
    made, last = [], "x"
    block = [
        ("MatMul", ("last", "w"), {}),
        ("Add", ("last", "b"), {}),
        ("Mul", ("last", "one"), {}),
        ("Sigmoid", ("last",), {}),
        ("Mul", ("last", "before"), {}),
        ("Transpose", ("last",), {"perm": [1, 0]}),
        ("Relu", ("last",), {}),
        ("Transpose", ("last",), {"perm": [1, 0]}),
        ("Identity", ("last",), {}),
        ("Add", ("last", "x"), {}),
    ]
    for index in range(nodes):
        op, operands, attributes = block[index % len(block)]
        names = {"last": last, "before": f"v{index - 2}"}
        last = f"v{index}"
        made.append(helper.make_node(op, [names.get(n, n) for n in operands], [last], **attributes))
    data = {"w": np.eye(4) / 2, "b": np.arange(4), "one": 1}
    constants = [numpy_helper.from_array(np.array(v, np.float32), name) for name, v in data.items()]
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", 4]) for n in ("x", last))
    return helper.make_model(helper.make_graph(made, "chain", [x], [y], constants))


def scaling():
    wb.optimize(wb.load(chain_model(100)))  # so that imports are not timed
    seconds = []
    for nodes in (5_000, 50_000):
        model = chain_model(nodes)
        seconds.append(timed(lambda model=model: wb.optimize(wb.load(model)))[1])
        print(f"{nodes:,} nodes: {seconds[-1]:.2f} s")
    print(f"ratio: {seconds[1] / seconds[0]:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--scaling", action="store_true")
    arguments = parser.parse_args()
    if arguments.scaling:
        scaling()
    if arguments.folder:
        paths = [arguments.folder / f"{name}.onnx" for name in arguments.names]
        rows = [measure(path) for path in paths or sorted(arguments.folder.glob("*.onnx"))]
        header = ["model", "optimize", "check / run", "memory / weights", "rewrites"]
        print("\n".join(table(header, rows)))


if __name__ == "__main__":
    main()
