"""`workbench compare`: find where a model departs from another, or an engine from the model."""

from __future__ import annotations

import argparse
import json
import sys

from workbench.cli.options import add_shape_option, check_output
from workbench.common.files import atomic_write
from workbench.comparison import Comparison, compare
from workbench.comparison.recordings import is_test_folder
from workbench.numerics import Verdict

WRONG, NOT_CHECKED = 1, 3  # exit statuses


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an ONNX, nGraph JSON or .wbg file, or a test folder")
    parser.add_argument(
        "reference",
        nargs="?",
        help="the model that it should agree with, or recorded outputs: an .npz file, or a folder "
        "as ONNX's tests have; without one, the backend is compared with the interpreter",
    )
    parser.add_argument(
        "--inputs", metavar="FILE", help="an .npz file or a test folder (default: made-up inputs)"
    )
    parser.add_argument(
        "--backend",
        metavar="NAME",
        help="what runs the models: onnxruntime, openvino, opencl "
        "(default: the interpreter, or opencl if there is no reference)",
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="X",
        help="the error allowed in each layer and output (default: by the element types)",
    )
    parser.add_argument(
        "--tokens",
        type=int,
        metavar="N",
        help="how many tokens two decoders generate; 0 compares one call (default: 32)",
    )
    parser.add_argument(
        "--json", nargs="?", const="-", metavar="FILE", help="write the report as JSON, or print it"
    )
    parser.add_argument("--save", metavar="FOLDER", help="write a reproducer of the first fault")
    add_shape_option(parser)
    parser.epilog = (
        "The exit status is 0 if all agrees, 1 if a layer or an output is wrong, 2 if the "
        "comparison could not be made, and 3 if an output could not be checked."
    )


def run(arguments: argparse.Namespace) -> int:
    arguments.error_status = 2  # as 1 says that the models differ
    target = check_output(arguments.json) if arguments.json not in (None, "-") else None
    has_reference = arguments.reference or is_test_folder(arguments.model)
    report = compare(
        arguments.model,
        arguments.inputs,
        arguments.tolerance,
        reference=arguments.reference,
        backend=arguments.backend or (None if has_reference else "opencl"),
        shapes=dict(arguments.shape),
        tokens=arguments.tokens,
    )
    text = json.dumps(report.to_dict(), indent=1) if arguments.json else ""
    if target:
        with atomic_write(target) as file:
            file.write(f"{text}\n".encode())
    print(text if arguments.json == "-" else report)
    if arguments.save and report.first_bad:
        print(f"The reproducer is in {report.first_bad.save(arguments.save)}.", file=sys.stderr)
    return _status(report)


def _status(report: Comparison) -> int:
    """An inner tensor that tells nothing, such as an idle mask, does not fail a build."""
    if report.verdicts.wrong:
        return WRONG
    outputs = [y.verdict for y in report.outputs]
    is_checked = all(v is Verdict.RIGHT for v in outputs) and (outputs or report.verdicts.right)
    return 0 if is_checked else NOT_CHECKED
