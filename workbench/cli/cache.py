"""`workbench cache`: what the disk cache holds, and emptying it."""

from __future__ import annotations

import argparse

from workbench import cache
from workbench.cache.store import KINDS
from workbench.common.wording import amount


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clear",
        nargs="*",
        metavar="KIND",
        help=f"delete all entries, or those of some kinds: {', '.join(KINDS)}",
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.clear is not None:
        print(f"Freed {amount(cache.clear(*arguments.clear), 'B')}.")
    print(cache.info())
    return 0
