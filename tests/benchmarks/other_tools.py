"""Plants seeded faults in what other tools made of real models. Is each found at its node?

    python -m tests.benchmarks.other_tools FOLDER [--seed N] [--faults N] [--models ...]

The folder holds minilm, dinov2, resnet50 and distilgpt2, as NAME.onnx and NAME.inputs.npz. Each
goes through onnxslim, which must be installed, and through ONNX Runtime's optimiser. Then every
inner name is replaced. A fault counts only if ONNX Runtime shows it at the output. The status is 1
if one is missed, if any other node is blamed, or if a reproducer is large or does not reproduce.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import workbench as wb
from tests.comparison.tampering import Faults, optimized, plant, renamed, reproduces, run

MODELS = ("minilm", "dinov2", "resnet50", "distilgpt2")
TOOLS = ("onnxslim", "onnxruntime")
MOST_NODES = 25
LEAST_EFFECT = 1e-4  # of the output's norm


def converted(source, tool, scratch):
    if tool == "onnxruntime":
        return optimized(source, scratch / "after.onnx")
    import onnxslim

    return onnxslim.slim(onnx.load(source))


def trials(source, feed, tool, kinds, count, generator, scratch):
    """Prints a line for each run, and gives whether it passed. The first has no fault."""
    model = renamed(converted(source, tool, scratch), generator)
    (expected,), path, clean = run(model, feed), scratch / "after.onnx", model.SerializeToString()

    def has_effect(model):
        try:
            (actual,) = run(model, feed)
        except Exception:  # the engine's refusals share no narrower base
            return False
        change = np.linalg.norm(actual - expected) if actual.shape == expected.shape else 0
        return not change <= LEAST_EFFECT * np.linalg.norm(expected)

    def compared(model):
        onnx.save(model, path)
        report = wb.compare(path, feed, reference=source)
        return report, [row for row in report.tensors if row.verdict == "wrong"]

    report, _ = compared(model)
    paired = f"{len(report.tensors)} paired, {len(report.unpaired)} not"
    print(f"{source.stem} {tool} no fault: {report.verdicts}; {paired}", flush=True)
    yield not report.verdicts.wrong
    while count:
        model, kind = onnx.load_from_string(clean), next(kinds)
        if (name := plant(model, kind, generator, has_effect)) is None:
            continue
        count -= 1
        op = next(node.op_type for node in model.graph.node if node.name == name)
        report, wrong = compared(model)
        passed, outcome = False, f"MISSED; the blame went to {wrong[:3]}"
        if [row.node.name for row in wrong] == [name]:
            folder = report.first_bad.save(scratch / "bug")
            sizes = [
                len(onnx.load(folder / f"{x}.onnx").graph.node) for x in ("model", "reference")
            ]
            passed = max(sizes) <= MOST_NODES and reproduces(folder)
            outcome = f"found, error {wrong[0].error:.2g}; {sizes[0]} and {sizes[1]} nodes"
            outcome += "" if passed else "; BAD REPRODUCER"
        print(f"{source.stem} {tool} {kind} in {op} {name}: {outcome}", flush=True)
        yield passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", type=int, default=4, help="for each model and tool")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--tools", nargs="+", default=TOOLS, choices=TOOLS)
    arguments = parser.parse_args()
    results = []
    for name, tool in itertools.product(arguments.models, arguments.tools):
        generator = np.random.default_rng([arguments.seed, *f"{name} {tool}".encode()])
        kinds = itertools.cycle(generator.permutation(Faults.KINDS))
        source = arguments.folder / f"{name}.onnx"
        feed = dict(np.load(source.with_suffix(".inputs.npz")))
        with tempfile.TemporaryDirectory() as scratch:
            results += trials(source, feed, tool, kinds, arguments.faults, generator, Path(scratch))
    print(f"{sum(results)} of {len(results)} runs passed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
