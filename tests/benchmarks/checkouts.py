"""Latency, compile time and import time in two checkouts of the project, side by side in one run.

Usage: python tests/benchmarks/checkouts.py BEFORE AFTER MODEL.onnx... [--rounds N] [--limit RATIO]
Each MODEL.onnx needs a MODEL.inputs.npz beside it. The checkouts take turns, each turn in a new
process, as the memory that a process happens to get moves its times. A ratio is the median, over
the rounds, of AFTER's time over BEFORE's. The exit status is 1 if a latency's is above --limit.

"compile" lasts to the end of the first call. Only the first round meets cold caches. "import" is
that of the package and its OpenCL backend. With --symbolic, the model keeps its symbolic shapes.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

WARM_UP_CALLS = 5


def measure(checkout, model, calls, is_symbolic):
    """In a process that imports the workbench from `checkout`."""
    import numpy as np

    began = time.perf_counter()
    import workbench as wb
    import workbench.backends.opencl

    times = {"import": time.perf_counter() - began}
    if not Path(wb.__file__).resolve().is_relative_to(checkout):
        sys.exit(f"The workbench came from {wb.__file__}, not from {checkout}.")
    inputs = dict(np.load(Path(model).with_suffix(".inputs.npz")))
    graph = wb.load(model, None if is_symbolic else {name: x.shape for name, x in inputs.items()})
    began = time.perf_counter()
    executable = wb.compile(graph)
    executable(inputs)
    times["compile"] = time.perf_counter() - began
    seconds = []
    for _ in range(WARM_UP_CALLS + calls):
        began = time.perf_counter()
        executable(inputs)
        seconds.append(time.perf_counter() - began)
    kernels = Counter(kernel.family for kernel in executable.kernels)
    kernels["host"] = len(executable.host_nodes)
    times["latency"] = statistics.median(seconds[WARM_UP_CALLS:])
    print(json.dumps([times, kernels]))


def turn(checkout, model, given):
    arguments = str(checkout), str(model), given.calls, given.symbolic
    script = f"from checkouts import measure; measure{arguments!r}"
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parent,
        env=os.environ | {"PYTHONPATH": str(checkout)},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def compare(model, given):
    """Print the figures of one model, and give the ratio of its latencies."""
    rounds, kernels, medians = ([], []), {}, {}
    for number in range(given.rounds):
        for side in (1, 0) if number % 2 else (0, 1):
            times, kernels[side] = turn(given.checkouts[side], model, given)
            rounds[side].append(times)
    print(f"{model.stem}: kernels {kernels[0]} before, {kernels[1]} after")
    for figure in ("latency", "compile", "import"):
        before, after = ([times[figure] for times in side] for side in rounds)
        ratios = [now / was for was, now in zip(before, after, strict=True)]
        medians[figure] = statistics.median(ratios)
        print(
            f"  {figure:8}{1e3 * statistics.median(before):9.2f} ->"
            f"{1e3 * statistics.median(after):9.2f} ms, ratio {medians[figure]:.3f},"
            f" from {min(ratios):.3f} to {max(ratios):.3f}"
        )
    return medians["latency"]


def main():
    def path(text):
        return Path(text).resolve(strict=True)

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkouts", type=path, nargs=2)
    parser.add_argument("models", type=path, nargs="+")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--calls", type=int, default=50, help="timed in each process")
    parser.add_argument("--limit", type=float, default=float("inf"))
    parser.add_argument("--symbolic", action="store_true")
    given = parser.parse_args()
    ratios = [compare(model, given) for model in given.models]
    sys.exit(int(max(ratios) > given.limit))


if __name__ == "__main__":
    main()
