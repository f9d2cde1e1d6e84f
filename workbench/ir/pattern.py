"""Patterns as plain data. `Op.of` builds them and `workbench.rewrite` matches them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.ir.op import Op


class Pattern:
    """Describes a value and, perhaps, how it is computed."""


@dataclass(frozen=True)
class OpPattern(Pattern):
    """The output of an op of this class. A string operand is a label; a last `...` is any rest."""

    op: type[Op]
    operands: tuple[Any, ...]
    bind: str | None = None
    where: Callable[[Any], object] | None = None
    single_use: bool = False
