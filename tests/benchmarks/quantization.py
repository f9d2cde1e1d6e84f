"""`wb.quantize` beside ONNX Runtime's quantizer and NNCF, judged on the saved files.

    python -m tests.benchmarks.quantization make FOLDER FILES [NAME ...] [--tool ours ...]
    python -m tests.benchmarks.quantization errors FOLDER FILES [NAME ...]
    python -m tests.benchmarks.quantization latency FOLDER FILES [NAME ...]

FOLDER holds NAME.onnx, NAME.inputs.npz and NAME.samples.npz; a model of images without samples
takes those of resnet50. `make` gives each tool the first 24 samples, and writes NAME.TOOL.onnx to
FILES. `errors` runs those on the other samples, and `latency` times them beside the float model.
NNCF is not a dependency: install it, or give `--nncf-python` an interpreter that has it.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

GIVEN, BUDGET = 24, 0.03
MODELS = ("sst2", "resnet50", "dinov2")


def samples_of(source):
    names, own = np.load(source.with_suffix(".inputs.npz")), source.with_suffix(".samples.npz")
    arrays = np.load(own if own.exists() else source.with_name("resnet50.samples.npz"))
    columns = dict(zip(names, arrays.values(), strict=True))
    count = len(next(iter(columns.values())))
    return [{name: x[i : i + 1] for name, x in columns.items()} for i in range(count)]


def ours(source, target, samples):
    import workbench as wb

    print(trace := wb.quantize(wb.load(source), "int8", samples, BUDGET, progress=False))
    wb.save(trace, target)


def onnxruntime(source, target, samples):
    """Static, with a scale for each channel, after the preparation that its manual asks for."""
    import onnx
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        rest = iter(samples)

        def get_next(self):
            return next(self.rest, None)

    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(onnx.load(source), whole := f"{scratch}/whole")  # it loses external weights
        quantization.quant_pre_process(whole, ready := f"{scratch}/m", skip_symbolic_shape=True)
        options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(ready, target, Reader(), **options)


def onnxruntime_dynamic(source, target, samples):
    import onnx
    from onnxruntime import quantization

    model = onnx.load(source)
    del model.graph.value_info[:]  # it transposes weights, and then trips over their old shapes
    quantization.quantize_dynamic(model, target, per_channel=True)


def nncf(source, target, samples):
    """With `model_type` set for a transformer, which turns its SmoothQuant on."""
    sys.modules.setdefault("openvino_telemetry", None)  # NNCF does without, and reports nothing
    import nncf
    import onnx

    model = onnx.load(source)
    is_transformer = any(node.op_type == "Softmax" for node in model.graph.node)
    kind = nncf.ModelType.TRANSFORMER if is_transformer else None
    data = nncf.Dataset(samples)
    onnx.save(nncf.quantize(model, data, subset_size=len(samples), model_type=kind), target)


TOOLS = {tool.__name__: tool for tool in (ours, onnxruntime, onnxruntime_dynamic, nncf)}


def make(source, files, arguments):
    for tool in arguments.tool or TOOLS:
        if tool == "nncf" and arguments.nncf_python:
            words = [__file__, "make", arguments.folder, files, source.stem, "--tool", tool]
            subprocess.run([arguments.nncf_python, *words], check=True)
            continue
        began, target = time.process_time(), files / f"{source.stem}.{tool}.onnx"
        TOOLS[tool](source, target, samples_of(source)[:GIVEN])
        print(f"{target.name}: {time.process_time() - began:.0f} s of processor time", flush=True)


def sessions(path):
    """For each peer, a function of the inputs by name."""
    from workbench import create_backend
    from workbench.backends.peers import PEERS

    return {peer: create_backend(peer).open_session(path).run for peer in PEERS}


def quantized(source, files, arguments):
    paths = {tool: files / f"{source.stem}.{tool}.onnx" for tool in arguments.tool or TOOLS}
    return {tool: path for tool, path in paths.items() if path.exists()}


def errors(source, files, arguments):
    unseen, float_run = samples_of(source)[GIVEN:], sessions(source)["onnxruntime"]
    expected = np.array([float_run(x)[0] for x in unseen])
    whole = sum(file.stat().st_size for file in source.parent.glob(f"{source.name}*"))
    for tool, path in quantized(source, files, arguments).items():
        figures = [f"size {path.stat().st_size / whole:.2f}"]
        for peer, run in sessions(path).items():
            change = np.array([run(x)[0] for x in unseen]) - expected
            figures.append(f"{peer} {np.linalg.norm(change) / np.linalg.norm(expected):.3f}")
        print(f"{source.stem} {tool}: {', '.join(figures)}", flush=True)


def latency(source, files, arguments):
    """Short turns in rotation, so that a drifting machine treats all alike."""
    feed = dict(np.load(source.with_suffix(".inputs.npz")))
    paths = {"f32": source, **quantized(source, files, arguments)}
    opened = {tool: sessions(path) for tool, path in paths.items()}
    for peer in opened["f32"]:
        seconds = {tool: [] for tool in paths}
        for _ in range(arguments.rounds):
            for tool, times in seconds.items():
                time.sleep(0.1)  # until the threads of the last engine stop spinning
                opened[tool][peer](feed)
                for _ in range(3):
                    began = time.perf_counter()
                    opened[tool][peer](feed)
                    times.append(time.perf_counter() - began)
        base = statistics.median(seconds.pop("f32"))
        ratios = (f"{tool} {statistics.median(t) / base:.2f}" for tool, t in seconds.items())
        print(f"{source.stem} in {peer}: f32 {base * 1e3:.1f} ms, {', '.join(ratios)}", flush=True)


def main():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    parts = {part.__name__: part for part in (make, errors, latency)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    parser.add_argument("files", type=Path)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument("--tool", choices=TOOLS, action="append")
    parser.add_argument("--nncf-python")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_intermixed_args()
    arguments.files.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        parts[arguments.part](arguments.folder / f"{name}.onnx", arguments.files, arguments)


if __name__ == "__main__":
    main()
