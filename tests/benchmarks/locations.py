"""What lines of Python cost, and how much of the kernels' time they account for.

    python -m tests.benchmarks.locations FOLDER NAME ...

The folder has NAME.onnx and NAME.inputs.npz. The cost is that of loading and optimising, against
the same file with no stack traces: the least CPU time of five runs, and the peak of Python's heap.
"""

import gc
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import onnx

import workbench as wb
from workbench.ir.locations import TORCH_STACK_KEY


def without_lines(path, target):
    model = onnx.load(path)
    for node in model.graph.node:
        kept = {x.key: x.value for x in node.metadata_props if x.key != TORCH_STACK_KEY}
        onnx.helper.set_metadata_props(node, kept)
    onnx.save(model, target, save_as_external_data=True)
    return target


def seconds(path):
    gc.collect()
    start = time.process_time()
    wb.optimize(wb.load(path))
    return time.process_time() - start


def peak_bytes(path):
    gc.collect()
    tracemalloc.start()
    wb.optimize(wb.load(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def traced_share(path):
    profile = wb.compile(wb.load(path)).profile(dict(np.load(path.with_suffix(".inputs.npz"))))
    kernels = [counter for counter in profile.counters if counter.kind == "kernel"]
    total = sum(x.time.median for x in kernels)
    return sum(x.time.median for x in kernels if x.locations) / total


def main(folder, *names):
    for name in names:
        path = Path(folder) / f"{name}.onnx"
        print(f"{name}: {traced_share(path):.1%} of kernel time has a line", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            pair = path, without_lines(path, Path(scratch) / path.name)
            times = np.min([list(map(seconds, pair)) for _ in range(5)], axis=0)
            peaks = [peak_bytes(each) / 1e6 for each in pair]
        print("  CPU seconds with and without lines: {:.3f}, {:.3f}".format(*times))
        print("  peak MB with and without lines: {:.1f}, {:.1f}".format(*peaks), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
