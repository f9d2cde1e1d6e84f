"""What `wb.compare` costs, and what its ranking is good for.

    python -m tests.benchmarks.comparisons FOLDER {time,memory,ranking}

The folder holds minilm and sst2, as NAME.onnx and NAME.inputs.npz, and sst2.samples.npz.

time: two copies of minilm, beside Polygraphy's layer-wise run, which must be installed.
memory: the peak of Python's allocations, for ever deeper models.
ranking: sst2 through ONNX Runtime's static quantizer, and again with its worst layers in float.
"""

import argparse
import logging
import shutil
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import onnx

import workbench as wb
from tests.comparison.models import change_weight, perceptron
from tests.comparison.tampering import optimized, quantized, run
from workbench.backends.peers import import_peer

ROUNDS = 5


def polygraphy(paths, feed):
    """What `polygraphy run --onnxrt --onnx-outputs mark all` does, for two files and silently."""
    import_peer("onnxruntime")
    from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.comparator import Comparator
    from polygraphy.constants import MARK_ALL
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    models = (BytesFromOnnx(ModifyOutputs(OnnxFromPath(str(p)), outputs=MARK_ALL)) for p in paths)
    runners = [OnnxrtRunner(SessionFromOnnx(model)) for model in models]
    return bool(Comparator.compare_accuracy(Comparator.run(runners, data_loader=[feed])))


def timing(folder, scratch):
    source, feed = folder / "minilm.onnx", dict(np.load(folder / "minilm.inputs.npz"))
    copy, fused = shutil.copy(source, scratch / "copy.onnx"), scratch / "fused.onnx"
    optimized(source, fused)

    def ours(model, **options):
        return lambda: not wb.compare(model, feed, reference=source, **options).verdicts.wrong

    jobs = {
        "Polygraphy, two copies": lambda: polygraphy([copy, source], feed),
        "wb.compare, two copies": ours(copy),
        "wb.compare, two copies, on ONNX Runtime": ours(copy, backend="onnxruntime"),
        "wb.compare, ONNX Runtime's fused file": ours(fused),
    }
    times = {name: [] for name in jobs}
    for _ in range(1 + ROUNDS):  # The first round pays for the imports.
        for name, job in jobs.items():
            began = time.perf_counter(), time.process_time()
            assert job(), name
            times[name].append((time.perf_counter() - began[0], time.process_time() - began[1]))
    for name, (_, *rounds) in times.items():
        wall, cpu = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name}: {wall:.2f} s, {cpu:.2f} s of CPU time")


def memory(folder, scratch):
    for depth in (25, 100, 400):
        model, feed = perceptron(depth, width=64, rows=4096)
        before = wb.load(model)
        after = wb.load(change_weight(model, "mm3", 1, lambda w: w * np.float32(1.1)))
        tracemalloc.start()
        report = wb.compare(after, feed, reference=before)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        count, name = len(report.tensors), report.first_bad.node.name
        print(f"{count} tensors of 1 MiB: a peak of {peak / 2**20:.0f} MiB; {name} is at fault")


def ranking(folder, scratch):
    source, target = folder / "sst2.onnx", scratch / "int8.onnx"
    samples = dict(np.load(folder / "sst2.samples.npz"))
    calibration, seen, unseen = (
        {name: x[part] for name, x in samples.items()}
        for part in (slice(32), slice(32, 40), slice(40, None))
    )
    (expected,) = run(source, unseen)

    def error(excluded, **options):
        quantized(source, target, [calibration], excluded, **options)
        (actual,) = run(target, unseen)
        return np.linalg.norm(actual - expected) / np.linalg.norm(expected)

    logging.disable(logging.WARNING)
    for title, counts, options in (
        ("Every op", (10, 20, 40), {}),
        ("MatMul and Gemm", (5, 10), {"op_types_to_quantize": ["MatMul", "Gemm"]}),
    ):
        print(f"{title}: the outputs lose {error([], **options):.3f}", flush=True)
        report = wb.compare(target, seen, reference=source)
        print(report)
        names = [row.node.name for row in report.ranking]
        for count in counts:
            print(f"  with the worst {count} in float: {error(names[:count], **options):.3f}")
        types = options.get("op_types_to_quantize")
        nodes = onnx.load(source, load_external_data=False).graph.node
        others = [n.name for n in nodes if n.name in names and n.op_type in (types or [n.op_type])]
        chosen = np.random.default_rng(0).choice(others, count, replace=False).tolist()
        print(f"  with {count} at random in float: {error(chosen, **options):.3f}", flush=True)


def main():
    parts = {"time": timing, "memory": memory, "ranking": ranking}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts[arguments.part](arguments.folder, Path(scratch))


if __name__ == "__main__":
    main()
