"""From `wb.load` to the first result in a new process, beside ONNX Runtime, for docs/cache.md.

    python -m tests.benchmarks.warm_start MODEL.onnx ...

Each model needs a MODEL.inputs.npz. One with a KV cache goes through `wb.Decoder`. Each process
has imported NumPy and its own engine when the clock starts, and nothing else.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

RUNS = 7
CHILD = """
import json, re, sys, time, numpy as np
engine, path = sys.argv[1:]
feed = dict(np.load(path.removesuffix("onnx") + "inputs.npz"))
module = __import__(engine)
began = time.perf_counter()
if engine == "onnxruntime":
    module.InferenceSession(path).run(None, feed)
elif any("past" in name for name in feed):
    module.Decoder(module.load(path), max_length=256)(feed["input_ids"])
else:
    module.compile(module.load(path))(feed)
seconds = time.perf_counter() - began
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
print(json.dumps([seconds, peak]))
"""


def start(engine, path, folder):
    environment = os.environ | {"XDG_CACHE_HOME": folder}
    command = [sys.executable, "-c", CHILD, engine, str(path)]
    return json.loads(subprocess.check_output(command, env=environment))


def row(path):
    with tempfile.TemporaryDirectory() as folder:
        empty, _ = start("workbench", path, folder)
        runs = [[start(e, path, folder) for e in ("workbench", "onnxruntime")] for _ in range(RUNS)]
        stored = sum(file.stat().st_size for file in Path(folder).glob("graph-workbench/*/*"))
    (ours, our_peak), (peer, peer_peak) = (
        map(statistics.median, zip(*engine, strict=True)) for engine in zip(*runs, strict=True)
    )
    return (
        f"| {path.stem} | {empty:.1f} s | {ours:.2f} s | {peer:.2f} s | {ours / peer:.2f} "
        f"| {our_peak / 1e6:.0f} MB, {peer_peak / 1e6:.0f} MB | {stored / 1e6:.0f} MB |"
    )


if __name__ == "__main__":
    print("| Model | Empty cache | Warm | ONNX Runtime | Ratio | Peak: ours, its | In the cache |")
    print("|---|---|---|---|---|---|---|")
    for name in sys.argv[1:]:
        print(row(Path(name)), flush=True)
