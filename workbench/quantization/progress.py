"""Telling how far long work has come."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from tqdm.auto import tqdm

Item = TypeVar("Item")


class Stages:
    """`for item in stages(label, items)` calls `report(label, done, total)` as it goes."""

    def __init__(self, report: Callable[[str, int, int], object] = lambda *_: None) -> None:
        self._report = report

    def __call__(self, label: str, items: Sequence[Item]) -> Iterator[Item]:
        for done, item in enumerate(items):
            self._report(label, done, len(items))
            yield item
        self._report(label, len(items), len(items))


@contextmanager
def progress_bar(is_shown: bool) -> Iterator[Stages]:
    """One bar, which starts again for each stage."""
    with tqdm(desc="Quantizing", total=1, leave=False, disable=not is_shown) as bar:

        def report(label: str, done: int, total: int) -> None:
            if done:
                bar.update()
            elif total:
                bar.set_description(label, refresh=False)
                bar.reset(total)

        try:
            yield Stages(report)
        finally:
            bar.n = bar.total  # or a notebook keeps the bar, in red
