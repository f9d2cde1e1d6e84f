"""A node whose code comes as text, in a language that some backend may know."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.ir import MultiOutputOp, TensorType, Types, Value, inline, parse, require

OWN_LANGUAGE = "workbench"


class Passthrough(MultiOutputOp):
    """Code in a foreign `language`. It is drawn and saved, and runs once a rule replaces it."""

    logical_type: str
    language: str
    function: str
    outputs: tuple[TensorType, ...]

    def infer(self, *operands: TensorType) -> Types:
        require(self.outputs, "it declares no outputs")
        return self.outputs


def passthrough(
    operands: Sequence[Value],
    function: str,
    language: str = OWN_LANGUAGE,
    outputs: Sequence[TensorType] = (),
    logical_type: str = "",
) -> tuple[Value, ...]:
    """Apply code given as text. A graph in our text form is inlined, so every backend runs it."""
    if language == OWN_LANGUAGE:
        return tuple(inline(parse(function), operands))
    return Passthrough(logical_type, language, function, tuple(outputs))(*operands)
