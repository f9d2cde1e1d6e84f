"""The entry point. A subcommand's module has `add_arguments(parser)` and `run(arguments)`."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from workbench import WorkbenchError, __version__

COMMANDS = {
    "lab": "start JupyterLab on the tour",
    "devices": "list the OpenCL devices, or check one",
    "show": "describe a model, or draw it to a file",
    "compare": "find the layer where two models, or two engines, part",
    "reduce": "shrink a model for as long as it still fails",
    "optimize": "run passes on a model and save the result",
    "quantize": "lower a model's precision, within an error budget",
    "bench": "time models, alone or beside other engines",
    "cache": "show or clear the disk cache",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="workbench", description="A debugger for deep-learning compilers."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # the other commands' libraries stay unloaded
            module = importlib.import_module(f"workbench.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
            if subparser.get_default("command") is not None and "--" in words:
                # argparse would take the command's own options, and any later "--", for ours.
                end = words.index("--")
                subparser.set_defaults(command=words[end + 1 :])
                del words[end:]
    arguments, unknown = parser.parse_known_args(words)
    if unknown and "passed_on" not in arguments:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    arguments.passed_on = unknown
    arguments.error_status = 1  # a command for which 1 is an answer sets another
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model's names may be in any script
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except WorkbenchError as error:
        print(f"workbench: {error}", file=sys.stderr)
        return arguments.error_status
    except MemoryError as error:
        print(f"workbench: Out of memory. {error}".strip(), file=sys.stderr)
        return arguments.error_status
    except BrokenPipeError:  # as under `head`
        _drop_output()
        return 141
    except OSError as error:  # such as output that is sent to a full disk
        _drop_output()
        print(f"workbench: {error}", file=sys.stderr)
        return arguments.error_status
    except KeyboardInterrupt:
        return 130


def _drop_output() -> None:
    """If it cannot be written, since Python would complain again when it flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
