"""The default passes beside onnxslim and ONNX Runtime's optimiser, on a folder of models.

    python -m tests.benchmarks.passes FOLDER [NAME ...]    node counts, errors and times
    python -m tests.benchmarks.passes --scaling            5,000 nodes against 50,000
    python -m tests.benchmarks.passes --wrong-rules MODEL  rules that the check must catch

The folder holds NAME.onnx and NAME.inputs.npz. Times are from file to file. onnxslim is not a
dependency of the project: install it for this.
"""

import argparse
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from tests.analysis.wrong_rules import WRONG_RULES, wrong_rule
from workbench.analysis import check_trace
from workbench.analysis.summaries import sizes
from workbench.backends.peers import import_peer
from workbench.ir.wording import table


def timed(work):
    began = time.perf_counter()
    result = work()
    return result, time.perf_counter() - began


def node_count(path):
    return len(onnx.load(path, load_external_data=False).graph.node)


def session(path, save_to=None):
    ort = import_peer("onnxruntime")
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if save_to:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(save_to)
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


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


def measure(source, scratch):
    import onnxslim

    inputs = dict(np.load(source.with_suffix(".inputs.npz")))
    ours, slim, ort = (scratch / f"{name}.onnx" for name in ("ours", "slim", "ort"))
    _, our_seconds = timed(lambda: wb.save(wb.optimize(wb.load(source)), ours))
    _, slim_seconds = timed(lambda: onnxslim.slim(str(source), str(slim)))
    session(source, save_to=ort)
    (expected, *_), (actual, *_) = (session(path).run(None, inputs) for path in (source, ours))
    error = np.abs(actual - expected).max() / np.abs(expected).max()

    graph = wb.load(source)
    interpreter = wb.compile(graph, "interpreter", optimize=False)
    one_run = min(timed(lambda: interpreter(inputs))[1] for _ in range(3))
    trace = wb.optimize(graph)
    _, checking = timed(lambda: check_trace(trace, inputs))
    weights, extra = held_bytes(graph)
    counts = [str(node_count(path)) for path in (source, ours, slim, ort)]
    figures = [f"{error:.0e}", f"{our_seconds / slim_seconds:.2f}", f"{checking / one_run:.1f}"]
    flagged = sum(not step.check.ok for step in trace.steps)
    return [source.stem, *counts, *figures, str(flagged), f"{1 + extra / weights:.2f}"]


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


def wrong_rules(source):
    """On a BERT-like model: is each wrong rule caught at its own step?"""
    graph, inputs = wb.load(source), dict(np.load(source.with_suffix(".inputs.npz")))
    for name in WRONG_RULES:
        bad = wb.optimize(
            graph, ["default", wrong_rule(name), "default"], True, inputs=inputs
        ).first_bad
        print(f"{name}: " + (f"caught at {bad.rule}, {bad.check}" if bad else "MISSED"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--scaling", action="store_true")
    parser.add_argument("--wrong-rules", type=Path, metavar="MODEL")
    arguments = parser.parse_args()
    if arguments.wrong_rules:
        wrong_rules(arguments.wrong_rules)
    if arguments.scaling:
        scaling()
    if arguments.folder:
        paths = [arguments.folder / f"{name}.onnx" for name in arguments.names]
        with tempfile.TemporaryDirectory() as scratch:
            rows = [
                measure(path, Path(scratch))
                for path in paths or sorted(arguments.folder.glob("*.onnx"))
            ]
        header = ["model", "nodes", "ours", "onnxslim", "ORT", "error", "time / onnxslim's"]
        print("\n".join(table([*header, "check / run", "flagged", "memory / weights"], rows)))


if __name__ == "__main__":
    main()
