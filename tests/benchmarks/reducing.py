"""How far `reduce` shrinks a real model with a planted fault, and in how many tries.

    python -m tests.benchmarks.reducing MODEL.onnx --pairs 8 [--polygraphy PROGRAM]

A fault is two ops in a row: the test fails on any ONNX file in which a node of the first type feeds
one of the second. With `--named`, only one such pair of nodes has it. Inputs come from
MODEL.inputs.npz, if that exists. Polygraphy's `debug reduce` gets the same test, as a command.
"""

import argparse
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

_CHECK = """
import sys, onnx
sys.path.insert(0, {root!r})
from tests.benchmarks.reducing import pairs_in
path, counter, named, first, second = sys.argv[1:]
open(counter, "a").write(".")
sys.exit((first, second) in pairs_in(onnx.load(path, load_external_data=False), named == "True"))
"""


def pairs_in(model, named):
    nodes = [node for node in model.graph.node if node.op_type not in ("Constant", "Identity")]
    makers = {name: node for node in nodes for name in node.output}
    pairs = [(makers[name], node) for node in nodes for name in node.input if name in makers]
    return {tuple(x.output[0] if named else x.op_type for x in pair) for pair in pairs}


def summary(path):
    """The nodes that compute, and the size of the file with its weights."""
    model = onnx.load(path)
    nodes = [node for node in model.graph.node if node.op_type != "Constant"]
    return len(nodes), model.ByteSize()


def ours(path, inputs, pair, named, folder):
    import workbench as wb
    from workbench.formats.onnx import to_model

    def fails(graph, inputs):
        return pair in pairs_in(to_model(graph), named)

    small = wb.reduce(path, fails, inputs, isolate=False, progress=False)
    saved = small.save(folder / "ours") / "model.onnx"
    assert pair in pairs_in(onnx.load(saved), named)
    return *summary(saved), small.tries


def polygraphy(program, path, inputs, pair, named, folder, mode):
    import numpy as np

    counter, trial, result = folder / f"{mode}.tries", folder / "try.onnx", folder / f"{mode}.onnx"
    arrays = np.load(inputs) if inputs else {}
    shapes = [f"{name}:{list(x.shape)}".replace(" ", "") for name, x in arrays.items()]
    (check := folder / "check.py").write_text(_CHECK.format(root=str(Path(__file__).parents[2])))
    ran = subprocess.run(
        [
            *(program, "debug", "reduce", path, "-o", result, "--mode", mode),
            *("--iter-artifact", trial),
            *(("--model-input-shapes", *shapes) if shapes else ()),
            *("--check", sys.executable, check, trial, counter, str(named), *pair),
        ],
        capture_output=True,
        text=True,
        cwd=folder,  # it leaves a file of its own there
    )
    if ran.returncode:
        sys.exit(f"Polygraphy stopped:\n{(ran.stdout + ran.stderr)[-2000:]}")
    return *summary(result), len(counter.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--pairs", type=int, default=4, help="how many faults to draw")
    parser.add_argument("--pair", nargs=2, action="append", help="a fault, in place of drawn ones")
    parser.add_argument("--named", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--polygraphy", metavar="PROGRAM")
    parser.add_argument("--mode", default="bisect", choices=["bisect", "linear"], help="its search")
    arguments = parser.parse_args()
    path, named = arguments.model.absolute(), arguments.named
    inputs = found if (found := path.with_suffix(".inputs.npz")).exists() else None
    model = onnx.load(path, load_external_data=False)
    known = sorted(pairs_in(model, named))
    drawn = random.Random(arguments.seed).sample(known, min(arguments.pairs, len(known)))
    print(f"{path.name}: {len(model.graph.node)} nodes. Each result is (nodes, bytes, tries).")
    for pair in map(tuple, arguments.pair or drawn):
        with tempfile.TemporaryDirectory() as name:
            row = f"{' -> '.join(pair)}: {ours(path, inputs, pair, named, Path(name))}"
            if program := arguments.polygraphy:
                theirs = polygraphy(program, path, inputs, pair, named, Path(name), arguments.mode)
                row += f"; Polygraphy {theirs}"
        print(row, flush=True)


if __name__ == "__main__":
    main()
