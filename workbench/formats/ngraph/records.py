"""One JSON object of a file, whose keys are checked as they are read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from workbench.formats.ngraph.elements import read_dtype
from workbench.ir import DType, FormatError, Graph, TensorType
from workbench.ir.limits import MAX_RANK

_LARGEST_INTEGER = 2**48  # no extent, amount or count of a real model comes near


def _is_integer(value: Any, least: int = -_LARGEST_INTEGER) -> bool:
    return type(value) is int and least <= value <= _LARGEST_INTEGER


def _is_list(value: Any, fits: Callable[[Any], bool]) -> bool:
    return isinstance(value, list) and all(map(fits, value))


class Record:
    """`functions` holds the file's earlier functions, and `members` its archive's, by name.

    A key with no `default` is required.
    """

    def __init__(self, keys: Any, functions: dict[str, Graph], members: dict[str, bytes]) -> None:
        if not isinstance(keys, dict):
            raise FormatError(f"expected a JSON object, but found {keys!r:.80}")
        self.keys, self.functions, self.members = keys, functions, members

    def __contains__(self, key: str) -> bool:
        return self.keys.get(key) is not None

    def get(self, key: str, default: Any, fits: Callable[[Any], bool], what: str) -> Any:
        value = self.keys.get(key)
        if value is None and default is None:
            raise FormatError(f"the key {key!r} is missing")
        if value is not None and not fits(value):
            raise FormatError(f"{key!r} must be {what}, not {value!r:.80}")
        return default if value is None else value

    def text(self, key: str, default: str | None = None) -> str:
        text = self.get(key, default, lambda value: isinstance(value, str), "a string")
        return text.encode(errors="replace").decode()  # JSON can spell half a surrogate pair

    def items(self, key: str, default: list[Any] | None = None) -> list[Any]:
        return self.get(key, default, lambda value: isinstance(value, list), "a list")

    def within(self, keys: Any) -> Record:
        return Record(keys, self.functions, self.members)

    def flag(self, key: str, default: bool | None = None) -> bool:
        return bool(self.get(key, default, lambda value: value in (0, 1), "true or false"))

    def number(self, key: str) -> float:
        def fits(value: Any) -> bool:
            return type(value) is float or (type(value) is int and abs(value) < 1e308)

        return float(self.get(key, None, fits, "a number"))

    def integer(self, key: str, default: int | None = None, least: int = 0) -> int:
        what = f"an integer from {least} to 2**48"
        return self.get(key, default, lambda value: _is_integer(value, least), what)

    def integers(
        self, key: str, default: tuple[int, ...] | None = None, signed: bool = False
    ) -> tuple[int, ...]:
        least = -_LARGEST_INTEGER if signed else 0
        what = f"a list of integers from {'-2**48' if signed else 0} to 2**48"
        return tuple(
            self.get(key, default, lambda v: _is_list(v, lambda n: _is_integer(n, least)), what)
        )

    def choice(self, key: str, options: tuple[Any, ...], default: int | None = None) -> Any:
        """An enum, which files store as its number."""
        what = f"an integer from 0 to {len(options) - 1}"
        return options[
            self.get(key, default, lambda v: _is_integer(v, 0) and v < len(options), what)
        ]

    def dtype(self, key: str) -> DType:
        return read_dtype(self.get(key, None, lambda value: True, ""))

    def tensor_type(self) -> TensorType:
        """A declared type, in which null is an unknown extent or, for the list, an unknown rank."""
        if "element_type" not in self and "value_type" in self:
            source = self.within(self.keys["value_type"])
        else:
            source = self
        if source.keys.get("shape", ()) is None:
            return TensorType(source.dtype("element_type"), None)

        def fits(value: Any) -> bool:
            return (
                _is_list(value, lambda n: n is None or _is_integer(n, 0)) and len(value) <= MAX_RANK
            )

        shape = source.get("shape", None, fits, f"a list of at most {MAX_RANK} extents")
        return TensorType.of(source.dtype("element_type"), shape)

    def function(self, key: str) -> Graph:
        name = self.text(key)
        if name not in self.functions:
            raise FormatError(f"no function named {name!r} comes before this one")
        return self.functions[name]
