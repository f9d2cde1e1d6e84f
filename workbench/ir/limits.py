"""How large a graph may be, in any format. See docs/limits.md."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from workbench.common.errors import GraphError, require

MAX_NODES = 2_000_000  # with bodies counted, and functions inlined
MAX_NESTING = 32  # of bodies and function calls
MAX_RANK = 32
MAX_ELEMENTS = 2**40  # in one input or constant
MAX_LRN_SIZE = 4096  # its decomposition has a node for each channel of the window
MAX_TERMS = 10_000  # in the formula for an extent, which a product of sums multiplies


def check_node_count(count: int) -> None:
    require(count <= MAX_NODES, f"The graph has more than the limit of {MAX_NODES:,} nodes.")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise GraphError(f"Subgraphs and calls nest deeper than the limit of {MAX_NESTING}.")


def check_elements(shape: Sequence[Any]) -> None:
    """An extent of zero counts as one, since an op may drop its axis."""
    count = math.prod(extent for extent in shape if isinstance(extent, int) and extent)
    if count > MAX_ELEMENTS:
        raise GraphError(f"it is declared with more than the limit of {MAX_ELEMENTS:,} elements")
