"""What a sequence length costs the first time that an executable meets it, in CPU time.

Usage: python tests/benchmarks/new_lengths.py MODEL.onnx...
Each MODEL.onnx needs a MODEL.inputs.npz beside it. An encoder gets sequences of each length, and a
decoder one token behind a KV cache of each length. The figure is the calling thread's time for the
first call, less that for a second with the same inputs. Set PYTHONPATH to measure another checkout.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np

import workbench as wb

LENGTHS = range(20, 60)


def inputs_of_length(sample, length):
    if not any(array.ndim == 4 for array in sample.values()):
        return {name: array[:, :length].copy() for name, array in sample.items()}

    def decoding(name, array):
        if array.ndim == 4:
            return np.ones((*array.shape[:2], length, array.shape[3]), array.dtype)
        return np.ones((1, length + 1 if "mask" in name else 1), array.dtype)

    return {name: decoding(name, array) for name, array in sample.items()}


def thread_seconds(executable, inputs):
    began = time.thread_time()
    executable(inputs)
    return time.thread_time() - began


def main():
    for model in map(Path, sys.argv[1:]):
        sample = dict(np.load(model.with_suffix(".inputs.npz")))
        executable, extra = wb.compile(wb.load(model)), []
        for length in LENGTHS:
            inputs = inputs_of_length(sample, length)
            extra.append(thread_seconds(executable, inputs) - thread_seconds(executable, inputs))
        print(
            f"{model.stem}: {1e3 * statistics.median(extra[1:]):.2f} ms a new length, "
            f"{executable.plan_count} plans kept after {len(LENGTHS)} lengths"
        )


if __name__ == "__main__":
    main()
