"""The functions of the top-level package. Each imports what it needs when it is first called."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, overload

from workbench.common.collector import collector_paused
from workbench.common.files import PathLike, as_path
from workbench.formats.loading import load_graph, load_saved
from workbench.formats.pytorch import is_module
from workbench.ir import FormatError, Graph, InputError
from workbench.ir.graph import require_graph
from workbench.rewrite import Trace
from workbench.rewrite.manager import Progress
from workbench.runtime import Backend, Executable, Profile, create_backend

if TYPE_CHECKING:
    from workbench.bench.saved_file import FileReport
    from workbench.quantization import Quantization
    from workbench.reduction import Reduction


@overload
def load(
    source: Any,
    shapes: Mapping[str, Any] | None = None,
    *,
    strict: bool = True,
    inputs: Any = None,
    dynamic_shapes: Any = None,
) -> Graph: ...


@overload
def load(source: PathLike, shapes: Mapping[str, Any] | None = None, *, model: Any) -> Profile: ...


def load(
    source: Any,
    shapes: Mapping[str, Any] | None = None,
    *,
    strict: bool = True,
    model: Any = None,
    inputs: Any = None,
    dynamic_shapes: Any = None,
) -> Graph | Profile:
    """Open an ONNX, nGraph JSON or .wbg file, an ONNX `ModelProto`, or torch's `ONNXProgram`.

    A file's format is told from its content. `shapes` sets inputs or symbols by name.
    Unless `strict`, an ill-typed ONNX model loads too, to be drawn or diffed with its fault marked.
    With `model`, a graph or its file, `source` is a profile that ONNX Runtime wrote of that model.

    A torch module is exported on the example `inputs`, and an `ExportedProgram` as it is. Axes are
    dynamic where `shapes` has a symbol, or as torch's own `dynamic_shapes` says.
    """
    if is_module(source):
        from workbench.formats.pytorch.exporting import read_module

        return read_module(source, inputs, shapes, dynamic_shapes)
    if inputs is not None or dynamic_shapes is not None:
        raise InputError("`inputs` and `dynamic_shapes` are for a torch module.")
    if model is None:
        return load_graph(source, shapes, strict)
    from workbench.backends.peers.recorded import load_profile

    return load_profile(source, model, shapes)


def load_trace(path: PathLike) -> Trace:
    """The whole history in a .wbg file that was saved from a trace or an executable."""
    return load_saved(path).trace


def load_executable(path: PathLike, device: Any = None) -> Executable:
    """The executable in a .wbg file. No pass runs again; kernels are built for `device`."""
    trace, backend, options = load_saved(path)
    if backend is None:
        raise FormatError(f"{path} holds a graph but no executable; `compile` what `load` gives.")
    chosen = {} if device is None else {"device": device}
    return create_backend(backend, **options | chosen).build(trace)


def save(
    item: Graph | Trace | Executable | Profile, path: PathLike, *, opset: int | None = None
) -> None:
    """Save by the path's ending: .onnx, .json (nGraph) or .wbg. The old file stays until done.

    Only .wbg keeps the history of a trace or an executable; the others take the graph alone.
    A profile is saved as a table or a timeline: see docs/profiling.md.
    """
    target = as_path(path)
    ending = target.suffix.lower()
    if opset is not None and ending != ".onnx":
        raise InputError(f"`opset` is for .onnx files, not for {target.name}.")
    if isinstance(item, Profile):
        from workbench.profiling.export import save_profile

        save_profile(item, target)
        return
    graph = _final_graph(item)
    if ending == ".wbg":
        from workbench.formats.wbg import write_wbg

        write_wbg(item, target)
    elif ending == ".onnx":
        from workbench.formats.onnx import write_onnx

        write_onnx(graph, target, opset)
    elif ending == ".json":
        from workbench.formats.ngraph import write_ngraph

        write_ngraph(graph, target)
    else:
        raise FormatError(f"Cannot save {target}: its ending must be .onnx, .json or .wbg.")


def save_checked(
    item: Graph | Trace,
    path: PathLike,
    source: PathLike | None = None,
    inputs: Any = None,
    *,
    opset: int | None = None,
    max_error: float | None = None,
) -> FileReport:
    """Save as ONNX only if the file is valid and agrees with its source on each installed peer.

    `source` is the ONNX file that the model came from; by default the trace's source is saved for
    the purpose. A bad file raises, with the report on the error, and leaves `path` as it was.
    """
    from workbench.bench.saved_file import save_checked

    item = _graph_or_trace(item)
    return save_checked(item, path, source, inputs, opset=opset, max_error=max_error)


def check_file(
    path: PathLike,
    source: PathLike,
    inputs: Any = None,
    *,
    max_error: float | None = None,
    seconds: float = 1.0,
) -> FileReport:
    """Run ONNX's checker on a file, and run it beside `source` on each installed peer.

    The report has the error, the size and the latency, for which each peer gets about `seconds`.
    `max_error` is for a file in lower precision than its source.
    """
    from workbench.bench.saved_file import check_file

    return check_file(path, source, inputs, max_error=max_error, seconds=seconds)


def optimize(
    graph: Graph | Trace,
    passes: Any = None,
    check: bool = False,
    *,
    inputs: Any = None,
    skip: str | Iterable[str] = (),
    progress: Progress | None = None,
    max_error: float | None = None,
) -> Trace:
    """Run target-independent passes, by name or object; `graph` is unchanged.

    With `check`, each rewrite is checked numerically, on `inputs` or on generated ones. `skip`
    names passes or rules to leave out. `progress` is told of each stage. A lossy pass is always
    checked, and is wrong if it moves a node or an output by more than `max_error` of its norm.
    """
    from workbench.analysis.optimizing import optimize_and_check

    source = _graph_or_trace(graph)
    return optimize_and_check(source, passes, check, inputs, skip, progress, max_error)


def quantize(
    graph: Graph | Trace,
    kind: str = "int8",
    calibration: Iterable[Any] | None = None,
    max_error: float | None = None,
    *,
    metric: Callable[[Any, Any], Any] | None = None,
    keep: str | Iterable[str] = (),
    reduce_range: bool | None = None,
    block_size: int = 32,
    backend: str | Backend = "opencl",
    progress: bool = True,
) -> Quantization:
    """Lower the precision to "int8", "dynamic", "int4" or "f16". A trace is taken as optimised.

    `calibration` gives real samples, each a list or a dict of inputs. A third are held out, and
    the error is measured on those, on `backend`. To stay within `max_error`, the layers that are
    most sensitive for their cost get a wider type; if none will do, a `BudgetError` has the best.
    The error is the norm of the change in each output over that output's norm, or else the mean of
    `metric(outputs, float_outputs)`. What `keep` names, nodes, tensors or scopes, stays in f32.
    """
    from workbench.quantization.quantizing import quantize

    return quantize(
        _graph_or_trace(graph),
        kind,
        calibration,
        max_error,
        metric=metric,
        keep=keep,
        reduce_range=reduce_range,
        block_size=block_size,
        backend=backend,
        progress=progress,
    )


def compile(
    graph: Graph | Trace,
    backend: str | Backend = "opencl",
    device: Any = None,
    target: str | None = None,
    optimize: bool | None = None,
    *,
    check: bool = False,
    inputs: Any = None,
    max_error: float | None = None,
    **options: Any,
) -> Executable:
    """Compile for a backend. A trace is taken as optimised already, and is carried on.

    `optimize` runs the default passes first. It is on unless the backend is another engine.
    With `check`, each rewrite is checked numerically, the backend's too; see `optimize`. A wrong
    one raises a `CheckError` that holds the trace, and those that cannot be checked give a warning.
    """
    chosen = create_backend(backend, device=device, target=target, **options)
    with collector_paused(for_imports=True):
        from workbench.passes.compiling import compile_graph

    source = _graph_or_trace(graph)
    if optimize is None:
        optimize = not chosen.is_peer
    executable = compile_graph(source, chosen, optimize)
    if check:
        from workbench.analysis import CheckError, check_trace

        trace = check_trace(executable.trace, inputs, max_error=max_error)
        if trace.first_bad:
            executable.release()
            raise CheckError(trace)
        if not trace.verdicts.ok:
            warnings.warn(f"Not every rewrite could be checked: {trace.verdicts}.", stacklevel=2)
    return executable


def reduce(
    graph: Any,
    fails: Callable[[Graph, Any], Any],
    inputs: Any = None,
    *,
    timeout: float | None = None,
    max_tries: int | None = None,
    repeat: int = 1,
    shrink_extents: bool = True,
    isolate: bool = True,
    progress: bool = True,
) -> Reduction:
    """Shrink a graph, or a model's file, for as long as `fails(graph, inputs)` is true.

    `fails` runs in another process, unless `isolate` is off, for at most `timeout` seconds a try.
    With `repeat`, one failure in that many runs counts. An interrupt gives the best result so far.
    `workbench.reduction` has ready-made tests.
    """
    from workbench.reduction.reducing import reduce

    source = (
        load(graph, strict=False) if isinstance(graph, str | os.PathLike) else _final_graph(graph)
    )
    return reduce(
        source, fails, inputs, timeout, max_tries, repeat, shrink_extents, isolate, progress
    )


def explore(item: Any, inputs: Any = None, **options: Any) -> Any:
    """The explorer widget for a graph, a trace, an executable or a profile."""
    from workbench.ui import explore

    return explore(item, inputs, **options)


def edit_kernel(executable: Any, kernel: Any, inputs: Any = None) -> Any:
    """Edit one kernel of an executable: try it in another process, check, time and accept it."""
    from workbench.kernel_lab import KernelEditor

    return KernelEditor(executable, kernel, inputs)


def draw(item: Any, path: PathLike, **options: Any) -> None:
    """Write a picture as .svg, .png or .dot, with no browser."""
    from workbench.drawing import draw

    draw(item, path, **options)


def _graph_or_trace(item: Any) -> Graph | Trace:
    return item if isinstance(item, Trace) else _final_graph(item)


def _final_graph(item: Any) -> Graph:
    return item.graph if isinstance(item, Executable | Trace) else require_graph(item)
