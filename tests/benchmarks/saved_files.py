"""What optimising gains in the saved file: its size, and its latency in ONNX Runtime and OpenVINO.

    python -m tests.benchmarks.saved_files FOLDER [NAME ...]             our default passes
    python -m tests.benchmarks.saved_files FOLDER --optimizer onnxslim   another optimiser
    python -m tests.benchmarks.saved_files FOLDER --optimizer int8 resnet50

The folder holds NAME.onnx and NAME.inputs.npz; int8 calibrates on NAME.samples.npz. Each figure is
the file's over its source's. "none" compares the source with itself, which shows the noise. The
exit status is 1 if a file is wrong or over a limit. onnxslim is not a dependency: install it.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import workbench as wb
from workbench.backends.peers import PEERS
from workbench.bench.saved_file import check_file
from workbench.common.wording import duration, table
from workbench.numerics import MAX_ERROR, Verdict
from workbench.passes import QuantizeInt8

MOST_SIZE, MOST_LATENCY = 1.02, 1.05


def ours(source, target):
    wb.save(wb.optimize(wb.load(source)), target)


def int8(source, target):
    samples = dict(np.load(source.with_suffix(".samples.npz")))
    calibration = [{name: x[i : i + 1] for name, x in samples.items()} for i in range(16)]
    wb.save(wb.optimize(wb.load(source), ["default", QuantizeInt8(calibration)]), target)


def slim(source, target):
    import onnxslim

    onnxslim.slim(str(source), str(target))


def copied(source, target):
    for file in source.parent.glob(f"{source.name}*"):
        shutil.copy(file, target.parent)


OPTIMIZERS = {"ours": ours, "int8": int8, "onnxslim": slim, "none": copied}


def measure(source, optimizer, seconds):
    """The row of the table, and what is over a limit."""
    inputs = dict(np.load(source.with_suffix(".inputs.npz")))
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, source.name)
        try:
            OPTIMIZERS[optimizer](source, target)
        except Exception as error:  # which is a result too
            return [source.stem, "fails", *[""] * (1 + 3 * len(PEERS))], [repr(error)[:200]]
        max_error = MAX_ERROR if optimizer == "int8" else None
        report = check_file(target, source, inputs, max_error=max_error, seconds=seconds)
    size = report.bytes / report.source_bytes
    faults = [repr(each) for each in report.findings if each.verdict is Verdict.WRONG]
    faults += [f"the size is {size:.3f}"] * (size > MOST_SIZE)
    row = [source.stem, "same" if report["interface"].verdict is Verdict.RIGHT else "differ"]
    row.append(f"{size:.3f}")
    for found in map(report.__getitem__, PEERS):
        if found.latency_ratio is None:
            row += ["", "fails" if found.verdict is Verdict.WRONG else "n/a", ""]
            continue
        error = f"{found.error:.0e}" + f" ({found.verdict})" * (found.verdict is not Verdict.RIGHT)
        row += [duration(found.source_seconds), f"{found.latency_ratio:.2f}", error]
        if found.latency_ratio > MOST_LATENCY:
            faults.append(f"the latency in {found.name} is {found.latency_ratio:.3f}")
    return row, faults


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default="ours")
    parser.add_argument("--seconds", type=float, default=6, help="to time a model on one engine")
    arguments = parser.parse_intermixed_args()
    named = [arguments.folder / f"{name}.onnx" for name in arguments.names]
    rows, faults = [], []
    for source in named or sorted(arguments.folder.glob("*.onnx")):
        row, found = measure(source, arguments.optimizer, arguments.seconds)
        print(*row, file=sys.stderr, flush=True)
        rows.append(row)
        faults += [f"{source.stem}: {fault}" for fault in found]
    columns = [text for name in PEERS for text in (f"{name} source", "latency", "error")]
    print("\n".join([*table(["model", "inputs", "size", *columns], rows), *faults]))
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
