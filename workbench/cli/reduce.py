"""`workbench reduce`: shrink a model while a command, or a ready-made test, still fails on it."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from pathlib import Path

from workbench import api, reduction
from workbench.cli.options import add_shape_option
from workbench.common.files import as_path
from workbench.comparison.recordings import is_test_folder
from workbench.formats.loading import load_graph
from workbench.ir import FormatError, InputError
from workbench.reduction.predicates import Predicate
from workbench.reduction.result import INTERRUPT

INTERRUPTED = 130
_WRITTEN = ("model.onnx", "reference.onnx", "inputs.npz", "test_data_set_0")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [options] [-- COMMAND ...]"
    parser.add_argument("model", help="an ONNX, nGraph JSON or .wbg file, or a test folder")
    parser.set_defaults(command=[])
    parser.add_argument(
        "-o",
        "--output",
        default="reduced",
        metavar="FOLDER",
        help="for the result (default: reduced)",
    )
    parser.add_argument(
        "--inputs", metavar="FILE", help="an .npz file or a test folder (default: made-up inputs)"
    )
    tests = parser.add_argument_group("tests in place of a command").add_mutually_exclusive_group()
    tests.add_argument("--disagrees", metavar="BACKEND", help="it differs from the interpreter")
    tests.add_argument("--refuses", metavar="BACKEND", help="it gives an error")
    tests.add_argument(
        "--nan", nargs="?", const="interpreter", metavar="BACKEND", help="an output has NaN"
    )
    parser.add_argument("--tolerance", type=float, metavar="X", help="for --disagrees")
    parser.add_argument(
        "--match", metavar="REGEX", help="fail only on this text from the command, or the refusal"
    )
    parser.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="for each try (default: ten times the first try, and at least 10)",
    )
    parser.add_argument("--max-tries", type=int, metavar="N", help="stop with the best so far")
    parser.add_argument(
        "--repeat", type=int, default=1, metavar="N", help="one failure in N runs counts"
    )
    parser.add_argument(
        "--keep-extents", action="store_true", help="drop nodes, but crop no tensor"
    )
    add_shape_option(parser)
    parser.epilog = (
        "COMMAND fails by an exit status other than 0. In its words, {model} is the ONNX file to "
        "try, {inputs} an .npz file with its inputs, and {folder} both in ONNX's test layout. With "
        "none of them, the ONNX file is added as a last argument. An interrupt saves the smallest "
        "failing model so far."
    )


def run(arguments: argparse.Namespace) -> int:
    model, inputs = as_path(arguments.model), arguments.inputs
    if is_test_folder(model):
        model, inputs = model / "model.onnx", inputs or model
    test, folder = _test(arguments, model), as_path(arguments.output)
    _check_folder(folder, [model, *([as_path(inputs)] if inputs else [])])
    # An ill-typed node may be the very fault.
    graph = load_graph(model, dict(arguments.shape), strict=False)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as CI ends a slow job
    try:
        small = api.reduce(
            graph,
            test,
            inputs,
            timeout=arguments.timeout,
            max_tries=arguments.max_tries,
            repeat=arguments.repeat,
            shrink_extents=not arguments.keep_extents,
        )
    finally:
        signal.signal(signal.SIGTERM, before)
    small.save(folder)
    print(small)
    print(f"The reproducer is in {folder}.", file=sys.stderr)
    return INTERRUPTED if small.stopped == INTERRUPT else 0


def _test(arguments: argparse.Namespace, model: Path) -> Predicate:
    if bool(arguments.command) == bool(arguments.disagrees or arguments.refuses or arguments.nan):
        raise InputError("Give one test: a command after --, or --disagrees, --refuses or --nan.")
    if arguments.tolerance is not None and not arguments.disagrees:
        raise InputError("--tolerance is for --disagrees.")
    if arguments.match is not None and not (arguments.command or arguments.refuses):
        raise InputError("--match is for a command, or for --refuses.")
    if arguments.disagrees:
        return reduction.disagrees(arguments.disagrees, arguments.tolerance)
    if arguments.refuses:
        return reduction.refuses(arguments.refuses, arguments.match)
    if arguments.nan:
        return reduction.gives_nan(arguments.nan)
    # So that the command that showed the fault can be pasted as it is.
    own = {"{model}": model, "{folder}": arguments.model, "{inputs}": arguments.inputs}
    if arguments.inputs and is_test_folder(arguments.inputs):
        own = {"{model}": model, "{folder}": arguments.inputs}

    def with_placeholder(word: str) -> str:
        option = word[: word.find("=") + 1] if word.startswith("-") else ""
        paths = (key for key, path in own.items() if path and _is_same(word[len(option) :], path))
        return option + key if (key := next(paths, None)) else word

    return reduction.command_fails(list(map(with_placeholder, arguments.command)), arguments.match)


def _is_same(first: str | Path, second: str | Path) -> bool:
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


def _check_folder(folder: Path, sources: list[Path]) -> None:
    """Before long work, whose result could then not be saved, or would replace its own source."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise FormatError(
            f"Cannot write {folder}: {nearest} is not a folder that can be written to."
        )
    for source in sources:
        if any(_is_same(source, path) for path in (folder, *(folder / x for x in _WRITTEN))):
            raise InputError(f"The result would replace {source}; choose another folder with -o.")
