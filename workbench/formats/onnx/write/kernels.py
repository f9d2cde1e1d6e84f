"""The element types that ONNX Runtime's CPU kernels take, which are fewer than ONNX allows.

`kernels.txt` has a line for each op and run of opsets: the op, the first opset of the run, and for
each input the types that it takes, or `*` for all. `python -m tests.onnx.kernel_table` writes it.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from importlib import resources

from workbench.ir import DType

# Engines for other devices take the remaining types, so a graph that has them keeps them.
TABULATED = (
    DType.bool,
    *(dtype for dtype in DType if dtype.is_integer and dtype.bits >= 8),
    DType.f32,
    DType.f64,
)


def has_kernel(op_type: str, opset: int, place: int, dtype: DType) -> bool:
    """Whether input number `place` may be of this type."""
    runs = [types for since, types in _table().get(op_type, ()) if since <= opset]
    if not runs or dtype not in TABULATED:
        return True
    types = runs[-1][min(place, len(runs[-1]) - 1)]
    return types == ["*"] or dtype.name in types


@cache
def _table() -> dict[str, list[tuple[int, list[list[str]]]]]:
    table = defaultdict(list)
    for line in resources.files(__package__).joinpath("kernels.txt").read_text().splitlines():
        op_type, since, *inputs = line.split()
        table[op_type].append((int(since), [types.split(",") for types in inputs]))
    return table
