"""Checks that loading and saving, with no passes, gives each model in a folder back as it was.

    python -m tests.benchmarks.round_trip FOLDER [NAME ...]

The folder has NAME.onnx and NAME.inputs.npz. The saved model must equal its source in every field,
and give the same bits in ONNX Runtime; also when the graph has gone through a .wbg file.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import workbench as wb
from tests.onnx.fidelity import differences


def outputs(path, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options).run(None, feed)


def faults(source, scratch):
    saved, stored, again = (scratch / name for name in ("saved.onnx", "graph.wbg", "again.onnx"))
    graph = wb.load(source)
    wb.save(graph, saved)
    found = differences(source, saved)
    wb.save(graph, stored)
    wb.save(wb.load(stored), again)
    if again.read_bytes() != saved.read_bytes():
        found.append("the file saved from .wbg")
    feed = dict(np.load(source.with_suffix(".inputs.npz")))
    pairs = zip(outputs(source, feed), outputs(saved, feed), strict=True)
    if any(a.shape != b.shape or a.tobytes() != b.tobytes() for a, b in pairs):
        found.append("the outputs")
    return found


def main(folder, *names):
    sources = [Path(folder, f"{name}.onnx") for name in names] or sorted(
        Path(folder).glob("*.onnx")
    )
    failed = not sources
    for source in sources:
        with tempfile.TemporaryDirectory() as scratch:
            found = faults(source, Path(scratch))
        print(
            f"{source.stem:16}",
            f"differs in {', '.join(found)}" if found else "faithful",
            flush=True,
        )
        failed |= bool(found)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
