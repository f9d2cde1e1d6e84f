"""`workbench.quantize`: from the arguments to the search."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from workbench.common.errors import InputError, UnsupportedError, suggest
from workbench.common.wording import plural
from workbench.ir import Graph
from workbench.passes import optimize
from workbench.passes.precision.lossy import named_nodes
from workbench.quantization.choices import Choices, Ladder
from workbench.quantization.halves import HalfChoices
from workbench.quantization.integers import IntegerChoices
from workbench.quantization.measuring import Metric, require_metric
from workbench.quantization.progress import progress_bar
from workbench.quantization.result import Quantization, Study, require_budget
from workbench.quantization.samples import Samples, require_samples
from workbench.rewrite import Trace
from workbench.rewrite.defaults import inputs_with_defaults
from workbench.runtime import Backend, create_backend
from workbench.runtime.interpreter import require_runnable

KINDS = ("int8", "dynamic", "int4", "f16")
_BLOCK_SIZES = (16, 32, 64, 128, 256)  # those that ONNX Runtime has kernels for


def quantize(
    source: Graph | Trace,
    kind: str,
    calibration: Iterable[Any] | None,
    max_error: float | None,
    *,
    metric: Metric | None,
    keep: str | Iterable[str],
    reduce_range: bool | None,
    block_size: int,
    backend: str | Backend,
    progress: bool,
) -> Quantization:
    _check_options(kind, max_error, block_size)
    graph = source.graph if isinstance(source, Trace) else source
    samples = engine = None
    if calibration is not None:
        require_metric(metric, graph.output_types)
        require_runnable(graph)
        samples, engine = Samples(graph, require_samples(calibration)), create_backend(backend)
    _check_samples(samples, kind, max_error, metric)
    with progress_bar(progress) as stages:
        start = source if isinstance(source, Trace) else optimize(source)
        named = named_nodes(start.graph, keep)
        choices: Choices
        if kind == "f16":
            choices = HalfChoices(start.graph, samples, stages)
        else:
            choices = IntegerChoices(start.graph, kind, samples, stages, reduce_range, block_size)
        kept = choices.kept_units(named)
        if len(kept) == len(choices.units):
            raise _nothing_to_do(start.graph, kind, bool(kept))
        ladder = Ladder(choices, kept)
        study = Study(start, kind, choices, ladder, named, max_error, samples, metric, engine)
        if max_error is None:
            return study.result(ladder.levels(0), stages)
        return study.search(max_error, stages)


def _check_options(kind: Any, max_error: Any, block_size: Any) -> None:
    if kind not in KINDS:
        raise InputError(f"There is no kind of quantization {kind!r}. {suggest(kind, KINDS)}")
    if max_error is not None:
        require_budget(max_error)
    if not isinstance(block_size, Integral) or block_size not in _BLOCK_SIZES:
        raise InputError(f"`block_size` must be one of {_BLOCK_SIZES}; got {block_size!r}.")


def _check_samples(samples: Samples | None, kind: str, max_error: Any, metric: Any) -> None:
    if samples is None and kind == "int8":
        raise InputError(
            '"int8" measures ranges on real data: give `calibration`, or use "dynamic".'
        )
    if samples is None and (max_error is not None or metric is not None):
        raise InputError("An error can only be measured on real data: give `calibration`.")
    if samples is not None and len(samples) < 2:
        raise InputError(
            f"`calibration` has {plural(len(samples), 'sample')}. It needs at least 2, as some are "
            "held out; 24 or more are better."
        )


def _nothing_to_do(graph: Graph, kind: str, is_kept: bool) -> InputError | UnsupportedError:
    if is_kept:
        return InputError("`keep` names every layer, so nothing is left to quantize.")
    wanted = "node" if kind == "f16" else "convolution, product or embedding with constant weights"
    why = " It is quantized already." * any(node.op.quantizes for node in graph.order)
    why += " The bodies of If and Loop are not entered." * any(n.op.bodies for n in graph.order)
    hint = ' If its weights are inputs, quantize `optimize(graph, ["fold_defaults", "default"])`.'
    why += hint * bool(inputs_with_defaults(graph))
    return UnsupportedError(f"The graph has no {wanted} in f32, so nothing can be quantized.{why}")
