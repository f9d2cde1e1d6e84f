"""The stand-in for a user's op whose class this process does not have."""

from __future__ import annotations

from typing import Any

from workbench.ir import Op, TensorType, Types


class Undefined(Op):
    """Draws, passes through optimisation and saves as it was, but cannot run."""

    effectful = True  # for all we know
    name: str
    fields: tuple[tuple[str, Any], ...]
    types: tuple[TensorType, ...]

    @property
    def label(self) -> str:
        return self.name

    def infer(self, *inputs: TensorType) -> Types:
        return self.types
