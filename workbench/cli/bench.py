"""`workbench bench`: time and size models, alone or beside other engines."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import sys
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from workbench import __version__, api
from workbench.bench.inputs import Feed
from workbench.bench.record import is_report, report_json
from workbench.bench.results import ModelResult
from workbench.bench.runner import Benchmark, find_models
from workbench.bench.settings import PEERS, Settings
from workbench.bench.tables import model_text, summary_text
from workbench.cli.options import add_shape_option, check_output
from workbench.common.files import as_path, atomic_write
from workbench.formats.arrays import read_npz
from workbench.ir import FormatError, WorkbenchError
from workbench.runtime import backend_class

_HIGHEST_EXIT_STATUS = 100  # shells give their own meanings to those above


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="a file, or a folder of them")
    _add_subject_options(parser.add_argument_group("what runs").add_argument)
    add_shape_option(parser)
    _add_timing_options(parser.add_argument_group("how it is timed"))
    _add_report_options(parser.add_argument_group("what is reported").add_argument)
    parser.set_defaults(**dataclasses.asdict(Settings()))


def _add_subject_options(add: Callable[..., object]) -> None:
    add("-b", "--backend", help="NAME or NAME:config (default: %(default)s)")
    add("--device", help="a position or part of a name from `workbench devices`")
    add("--target", help="the kernel family: intel-gpu, gpu or cpu")
    add("--emulate", metavar="GPU", help="run the kernels of skl, tgllp, dg2 or pvc on this device")
    add(
        "--precision",
        choices=("f32", "bf16"),
        help="of products, ours and OpenVINO's (default: f32)",
    )
    add("--no-optimize", dest="optimize", action="store_false", help="skip the general passes")
    add("--tune", action="store_true", help="run the autotuner before timing")
    add("--inputs", metavar="FILE.npz", help="default: NAME.inputs.npz beside a model, or random")
    add("--batch", type=int, metavar="N", help="set the first extent of the batched inputs")
    add("--dynamic", action="store_true", help="compile with symbolic dimensions left unbound")
    add("--seed", type=int, metavar="N", help="for random inputs (default: %(default)s)")


def _add_timing_options(group: argparse._ArgumentGroup) -> None:
    count = functools.partial(group.add_argument, type=int, metavar="N")
    count("-i", "--iterations", help="timed runs; 0 only sizes the model (default: %(default)s)")
    count("-w", "--warmup", help="full runs before each round (default: %(default)s)")
    count("--rounds", help="turns that each engine takes, with --vs (default: %(default)s)")
    count("--prompt", help="a decoder's prompt, in tokens (default: that of its inputs, or 128)")
    count("--tokens", help="decoded in each round; 0 times one plain call (default: %(default)s)")
    group.add_argument(
        "--plain-calls", action="store_true", help="also decode by passing the cache in and out"
    )
    mode = functools.partial(
        group.add_mutually_exclusive_group().add_argument, dest="mode", action="store_const"
    )
    mode("--no-copy", const="no-copy", help="keep inputs and outputs on the device")
    mode("--double-buffer", const="double-buffer", help="copy in one thread as another computes")
    group.add_argument(
        "--vs",
        dest="peers",
        type=lambda text: tuple(dict.fromkeys(filter(None, map(str.strip, text.split(","))))),
        metavar="PEER,PEER",
        help=f"also time these, and compare the outputs: {', '.join(PEERS)}",
    )
    group.add_argument(
        "--tolerance",
        type=float,
        help="the relative error allowed in outputs (default: %(default)s)",
    )
    group.add_argument(
        "--timeout", type=float, metavar="SECONDS", help="fail an engine whose stage takes longer"
    )
    group.add_argument(
        "--startup", action="store_true", help="time the first result with empty and warm caches"
    )


def _add_report_options(add: Callable[..., object]) -> None:
    add("--timing-detail", action="store_true", help="time by op, and by op and shape")
    add("-s", "--statistics", action="store_true", help="counts and bytes of the model's values")
    add("--visualize", choices=("svg", "png", "dot"), help="draw each model in the current folder")
    add("--json", nargs="?", const="-", metavar="FILE", help="to FILE, or in place of the tables")


def run(arguments: argparse.Namespace) -> int:
    """The exit status is the number of models that failed."""
    options = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(Settings)}
    options["shapes"] = dict(arguments.shape)
    settings = Settings(**options)
    backend_class(settings.backend.partition(":")[0])
    models = find_models(map(as_path, arguments.models))
    _check_json_target(arguments.json)
    shows_tables = arguments.json != "-"
    statistics = arguments.statistics or not settings.iterations
    layout = "{n} of {total} done; {desc}"
    with tqdm(total=len(models), bar_format=layout, leave=False, disable=None) as bar:
        benchmark = Benchmark(settings, len(models) == 1, bar.set_description_str)
        for path, name in models.items():
            result = benchmark.add(path, name, functools.partial(_inputs, path, arguments.inputs))
            if arguments.visualize and result.sizing:
                _draw(result, arguments.visualize)
            if len(models) == 1 and result.failure and not (result.latencies or arguments.json):
                raise WorkbenchError(result.failure)  # there is nothing else to report
            if shows_tables:
                bar.write(model_text(result, benchmark.report, statistics, arguments.timing_detail))
            elif result.failure:
                bar.write(f"{path}: {result.failure}", sys.stderr)
            sys.stdout.flush()
            bar.update()
    report = benchmark.report
    record = report_json(report, __version__)
    print(summary_text(report) + "\n" if shows_tables else record, end="")
    if arguments.json and shows_tables:
        with atomic_write(arguments.json) as file:
            file.write(record.encode())
    return min(len(report.failures), _HIGHEST_EXIT_STATUS)


def _inputs(model: Path, chosen: str | None) -> Feed | None:
    beside = model.with_name(f"{model.stem}.inputs.npz")
    return read_npz(chosen or str(beside)) if chosen or beside.is_file() else None


def _check_json_target(target: str | None) -> None:
    """Before the long run. `--json model.json` is one slip away from writing over a model."""
    if target is None or target == "-":
        return
    path = check_output(target)
    if path.is_file() and path.stat().st_size and not is_report(path):
        raise FormatError(f"{path} is not an earlier report, so --json will not replace it.")


def _draw(result: ModelResult, ending: str) -> None:
    picture = "_".join(Path(result.name).parts) + f".{ending}"
    try:
        api.draw(api.load(result.path), picture)
        result.notes.append(f"It is drawn in {picture}.")
    except WorkbenchError as error:
        result.error = result.error or str(error)
