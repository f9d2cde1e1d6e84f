"""`workbench quantize`: lower a model's precision, within an error budget, and save it."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from workbench import api
from workbench.backends.peers import PEERS
from workbench.cli.options import add_shape_option, check_output
from workbench.common.errors import InputError, WorkbenchError
from workbench.common.wording import printable, table
from workbench.formats.arrays import read_npz
from workbench.ir import Graph
from workbench.quantization import BudgetError, Quantization
from workbench.quantization.quantizing import KINDS
from workbench.runtime.inputs import given_inputs

OVER_BUDGET, NOT_CHECKED = 1, 3  # exit statuses
_LAYERS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument("model", help="an ONNX, nGraph JSON or .wbg file")
    parser.add_argument("-o", "--output", help="save to this .onnx or .wbg file")
    parser.add_argument("--kind", choices=KINDS, default="int8", help="the default is int8")
    parser.add_argument(
        "--calibration",
        **several,
        metavar="NPZ",
        help="real inputs by name: one sample to a file, or many along the arrays' first axis",
    )
    parser.add_argument(
        "--max-error",
        type=float,
        metavar="X",
        help="the most that an output may change, over its norm, such as 0.03",
    )
    parser.add_argument(
        "--keep", **several, metavar="NAME", help="nodes, tensors or scopes to leave in f32"
    )
    parser.add_argument(
        "--reduce-range",
        action=argparse.BooleanOptionalAction,
        help="keep int8 weights within 64, or use all 127, which saturates on x86 without VNNI; "
        "by default only the sums of neighbouring weights are limited",
    )
    parser.add_argument("--block-size", type=int, default=32, metavar="N", help="for int4")
    parser.add_argument("--backend", default="opencl", help="where the error is measured")
    parser.add_argument(
        "--check", action="store_true", help="also measure the file on each installed peer"
    )
    add_shape_option(parser)


def run(arguments: argparse.Namespace) -> int:
    output = arguments.output
    if output and check_output(output).suffix.lower() not in (".onnx", ".wbg"):
        raise InputError(f"Cannot save {output}: its ending must be .onnx or .wbg.")
    needs_samples = arguments.kind == "int8" or arguments.max_error is not None or arguments.check
    if needs_samples and not arguments.calibration:
        raise InputError("int8, --max-error and --check need real inputs: give --calibration.")
    graph = api.load(arguments.model, dict(arguments.shape))
    try:
        trace = api.quantize(
            graph,
            arguments.kind,
            _samples(graph, arguments.calibration) if arguments.calibration else None,
            arguments.max_error,
            keep=arguments.keep,
            reduce_range=arguments.reduce_range,
            block_size=arguments.block_size,
            backend=arguments.backend,
            progress=sys.stderr.isatty(),
        )
    except BudgetError as error:
        _show(_report(error.best))
        print("No model meets the budget, so none is saved. Above is the best.", file=sys.stderr)
        return OVER_BUDGET
    _show(_report(trace))
    status = _check(trace) if arguments.check else 0
    if status == OVER_BUDGET:
        print("The file is not saved. --backend searches on that engine.", file=sys.stderr)
    elif output:
        api.save(trace, output)
    return status


def _samples(graph: Graph, paths: Sequence[str]) -> Iterator[Mapping[str, np.ndarray]]:
    for path in paths:
        arrays = read_npz(path, "samples")
        if arrays.keys() != set(graph.input_names):
            given_inputs(graph, arrays)  # which says what is missing, or not known
        parts = {x.name: _split(arrays[x.name], x.type.dims) for x in graph.parameters}
        if len({len(each) for each in parts.values()}) > 1:
            yield arrays
        else:
            yield from (
                dict(zip(parts, each, strict=True)) for each in zip(*parts.values(), strict=True)
            )


def _split(array: np.ndarray, dims: Sequence[Any] | None) -> list[np.ndarray]:
    """The samples along an extra first axis, or else along the batch."""
    if dims is not None and array.ndim == len(dims) + 1:
        return [array[index, ...] for index in range(len(array))]
    size = dims[0] if dims and isinstance(dims[0], int) else 1
    if not array.ndim or not size or not len(array) or len(array) % size:
        return [array]
    return np.split(array, len(array) // size)


def _report(trace: Quantization) -> list[str]:
    lines = [repr(trace), *trace.notes]
    if trace.measurement:
        layers = sorted(trace.layers, key=lambda layer: -(layer.sensitivity or 0))[:_LAYERS_SHOWN]
        rows = [[printable(x.label), x.precision, f"{x.sensitivity:.2g}"] for x in layers]
        lines += table(["the most sensitive layers", "precision", "sensitivity"], rows)
    return lines


def _check(trace: Quantization) -> int:
    errors = []
    for peer in PEERS:
        try:
            errors.append(trace.measure(peer).error)
            _show([f"{peer}: error {errors[-1]:.2g} on the held-out samples"])
        except WorkbenchError as error:
            _show([f"{peer}: not checked. {error}"])
    if trace.max_error is not None and max(errors, default=0) > trace.max_error:
        return OVER_BUDGET
    return 0 if errors else NOT_CHECKED


def _show(lines: Sequence[str]) -> None:
    print("\n".join(map(printable, lines)))
