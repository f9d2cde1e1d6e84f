"""The rules and passes that users have defined, by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Definition = TypeVar("Definition")

USER_DEFINITIONS: dict[str, Any] = {}


def remember(function: Callable[..., Any], definition: Definition) -> Definition:
    """Running a cell again replaces what it defined. The library keeps a list of its own."""
    if not (function.__module__ or "").startswith("workbench."):
        USER_DEFINITIONS[function.__name__] = definition
    return definition
