"""The latency of models in two checkouts of the project, side by side in one run.

Usage: python tests/benchmarks/checkouts.py BEFORE AFTER MODEL.onnx... [--rounds N] [--limit RATIO]
Each MODEL.onnx needs a MODEL.inputs.npz beside it. The checkouts take turns, each turn in a new
process, as the memory that a process happens to get moves its times. The ratio is the median, over
the rounds, of AFTER's median latency over BEFORE's. The exit status is 1 if one is above --limit.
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


def measure(checkout, model, calls):
    """In a process that imports the workbench from `checkout`."""
    import numpy as np

    import workbench as wb

    if not Path(wb.__file__).resolve().is_relative_to(checkout):
        sys.exit(f"The workbench came from {wb.__file__}, not from {checkout}.")
    inputs = dict(np.load(Path(model).with_suffix(".inputs.npz")))
    executable = wb.compile(wb.load(model, {name: x.shape for name, x in inputs.items()}))
    seconds = []
    for _ in range(WARM_UP_CALLS + calls):
        began = time.perf_counter()
        executable(inputs)
        seconds.append(time.perf_counter() - began)
    kernels = Counter(kernel.family for kernel in executable.kernels)
    kernels["host"] = len(executable.host_nodes)
    print(json.dumps([statistics.median(seconds[WARM_UP_CALLS:]), kernels]))


def turn(checkout, model, calls):
    script = f"from checkouts import measure; measure({str(checkout)!r}, {str(model)!r}, {calls})"
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parent,
        env=os.environ | {"PYTHONPATH": str(checkout)},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def compare(checkouts, model, rounds, calls):
    seconds, kernels = ([], []), {}
    for number in range(rounds):
        for side in (1, 0) if number % 2 else (0, 1):
            latency, kernels[side] = turn(checkouts[side], model, calls)
            seconds[side].append(latency)
    ratios = [after / before for before, after in zip(*seconds, strict=True)]
    ratio = statistics.median(ratios)
    print(f"{model.stem}: ratio {ratio:.3f}, from {min(ratios):.3f} to {max(ratios):.3f}")
    for side, label in enumerate(("before", "after")):
        print(f"  {label:6} {1e3 * statistics.median(seconds[side]):8.2f} ms  {kernels[side]}")
    return ratio


def main():
    def path(text):
        return Path(text).resolve(strict=True)

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkouts", type=path, nargs=2)
    parser.add_argument("models", type=path, nargs="+")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--calls", type=int, default=50, help="timed in each process")
    parser.add_argument("--limit", type=float, default=float("inf"))
    given = parser.parse_args()
    ratios = [compare(given.checkouts, model, given.rounds, given.calls) for model in given.models]
    sys.exit(int(max(ratios) > given.limit))


if __name__ == "__main__":
    main()
