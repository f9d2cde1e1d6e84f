"""What two decoders generated, up to the token at which they part."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from workbench.common.wording import plural
from workbench.comparison.structure import op_type

if TYPE_CHECKING:
    from workbench.comparison.report import TensorReport


class Parting(NamedTuple):
    """`margin` is how far the reference's logits favour its own token over the model's."""

    row: int
    token: int
    reference_token: int
    margin: float


@dataclass(frozen=True)
class TokenComparison:
    """`tokens` are those that both chose, (batch, n). `errors` has that of each step's logits.

    `culprit` is the first wrong layer or, if the sides differ in precision, the one that loses
    most. `layer` is the decoder's layer that holds it, such as "layer 3".
    """

    tokens: np.ndarray
    errors: tuple[float, ...] = ()
    parting: Parting | None = None
    culprit: TensorReport | None = None
    layer: str | None = None

    @property
    def first_different(self) -> int | None:
        """Which generated token is the first to differ, from 0."""
        return self.tokens.shape[1] if self.parting else None

    def followed_by(
        self, logits: np.ndarray, expected: np.ndarray, error: float
    ) -> TokenComparison:
        ours, theirs, errors = logits.argmax(1), expected.argmax(1), (*self.errors, error)
        for row in np.flatnonzero(ours != theirs):
            margin = float(expected[row, theirs[row]] - expected[row, ours[row]])
            parting = Parting(int(row), int(ours[row]), int(theirs[row]), margin)
            return replace(self, errors=errors, parting=parting)
        return replace(self, tokens=np.column_stack([self.tokens, ours]), errors=errors)

    @property
    def lines(self) -> list[str]:
        if not self.errors:
            return ["No tokens were compared, as the logits differ in shape."]
        if self.parting is None:
            count, worst = plural(self.tokens.shape[1], "token"), max(self.errors)
            lines = [f"Both generate the same {count}; their logits' error reaches {worst:.2g}."]
        else:
            row, token, expected, margin = self.parting
            where = f" of row {row}" * (len(self.tokens) > 1)
            lines = [
                f"They part at generated token {self.first_different}{where}, counting from 0: "
                f"{token}, where the reference has {expected} by a margin of {margin:.2g}. "
                f"The logits' error is {self.errors[-1]:.2g}."
            ]
        if self.culprit:
            blame = "Most is lost" if self.culprit.ok else "The fault is"
            node = self.culprit.node
            lines.append(f"{blame} in {self.layer}, at {op_type(node)} node {node.name!r}.")
        return lines

    def to_dict(self) -> dict[str, Any]:
        def finite(number: float) -> float | None:
            return number if math.isfinite(number) else None

        parting = self.parting
        return {
            "tokens": self.tokens.tolist(),
            "errors": list(map(finite, self.errors)),
            "first_different": self.first_different,
            "parting": parting and parting._asdict() | {"margin": finite(parting.margin)},
            "culprit": self.culprit and self.culprit.node.name,
            "layer": self.layer,
        }

    def __repr__(self) -> str:
        return "\n".join(self.lines)
