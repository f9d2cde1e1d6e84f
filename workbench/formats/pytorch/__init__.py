"""PyTorch's modules. This file alone imports no torch, which is an optional extra."""

from __future__ import annotations

import sys
from typing import Any


def is_module(item: Any) -> bool:
    """Whether it is a `torch.nn.Module` or an `ExportedProgram`. Its maker has imported torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(item, torch.nn.Module | torch.export.ExportedProgram)
