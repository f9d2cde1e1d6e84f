"""Colours by role. Scenes name roles; the canvas, SVG, PNG and charts all look them up here."""

from __future__ import annotations

from workbench.ir import Op, Terminal

HEAT_LEVELS = 8

# Role: (light, dark). Every family carries white text in both themes.
_COLOURS = {
    "paper": ("#ffffff", "#15181d"),
    "panel": ("#f5f7fa", "#1d2128"),
    "card": ("#ffffff", "#272c35"),
    "frame0": ("#f3f6fa", "#1b2028"),
    "frame1": ("#fcfdfe", "#161a20"),
    "ink": ("#1d2430", "#e4e8ee"),
    "muted": ("#5f6b7c", "#9aa5b5"),
    "line": ("#d5dbe4", "#39414e"),
    "border": ("#a9b4c4", "#566173"),
    "edge": ("#758195", "#7d899b"),
    "accent": ("#1a6ef5", "#62a3ff"),
    "hit": ("#ffdf6b", "#8f7514"),
    "white": ("#ffffff", "#ffffff"),
    "pale": ("#e6ecf5", "#e0e6ef"),
    "black": ("#1d2430", "#15181d"),
    "terminal": ("#e8edf4", "#323a46"),
    "added": ("#1c8547", "#2a9457"),
    "removed": ("#cc3340", "#d6505b"),
    "changed": ("#b06c00", "#b57a16"),
    "error": ("#cc3340", "#d6505b"),
    "linear": ("#2b5fb4", "#3a6fc6"),
    "attention": ("#b85a12", "#b9631f"),
    "activation": ("#b03a4e", "#b6485b"),
    "normalization": ("#2a7d55", "#2f855c"),
    "pooling": ("#15798a", "#1b8293"),
    "reduction": ("#7150b5", "#7d5ec0"),
    "elementwise": ("#48566b", "#5a6980"),
    "movement": ("#86704f", "#83704f"),
    "shape": ("#747c88", "#4b525d"),
    "quantization": ("#7c7a14", "#7d7b1e"),
    "control": ("#a23a8e", "#aa4898"),
    "other": ("#30363f", "#686f7a"),
    "heat0": ("#fdf3dc", "#3c3a3a"),
    "heat1": ("#fde3ad", "#5a4434"),
    "heat2": ("#fdc97e", "#7b4a2c"),
    "heat3": ("#fba757", "#9c4c26"),
    "heat4": ("#f4813c", "#ba4b21"),
    "heat5": ("#d9502a", "#d4451f"),
    "heat6": ("#bb2b22", "#e53a22"),
    "heat7": ("#8f1220", "#f5281f"),
    "heat_ink": ("#1d2430", "#ffffff"),
}

# Ordered by how much an op of the family says about the block that holds it.
FAMILIES = (
    "attention",
    "linear",
    "control",
    "pooling",
    "normalization",
    "activation",
    "quantization",
    "reduction",
    "other",
    "elementwise",
    "movement",
    "shape",
)
# Op families that share a colour.
_SHARED = {
    "convolution": "linear",
    "matrix": "linear",
    "recurrent": "linear",
    "arithmetic": "elementwise",
    "logic": "elementwise",
    "convert": "shape",
    "indexing": "movement",
    "collective": "control",
}


def family_of(op: Op) -> str:
    """The role that colours an op."""
    if op.family == "fused":
        inner = (node.op for body in op.bodies.values() for node in body.order)
        families = [family_of(each) for each in inner if not isinstance(each, Terminal)]
        return min(families, key=FAMILIES.index, default="other")
    return op.family if op.family in FAMILIES else _SHARED.get(op.family, "other")


def palette(dark: bool = False) -> dict[str, str]:
    """Each role's colour as `#rrggbb`."""
    return {role: pair[dark] for role, pair in _COLOURS.items()}


def heat_roles(share: float) -> tuple[str, str]:
    """The fill and text roles for a share of the hottest time, from 0 to 1."""
    level = min(HEAT_LEVELS - 1, int(max(share, 0.0) ** 0.7 * HEAT_LEVELS))
    return f"heat{level}", "white" if level >= 5 else "heat_ink"
