"""From a file to its JSON, which may be in any Unicode encoding or inside a CPIO archive."""

from __future__ import annotations

import json
import struct
from pathlib import Path
from typing import Any

from workbench.formats.detection import CPIO_BYTE_ORDERS
from workbench.ir import FormatError

_HEADER_BYTES = 26


def open_document(path: Path) -> tuple[Any, dict[str, bytes]]:
    """The parsed JSON, and the archive's members by name if the file is one."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise FormatError(f"{error.strerror or error}.") from None
    members = _cpio_members(data) if data[:2] in CPIO_BYTE_ORDERS else {}
    if members:  # a saved executable begins with a note of its version
        data = members.get("model", b"") if "save_info" in members else next(iter(members.values()))
    try:
        return json.loads(data, parse_float=_number), members
    except ValueError as error:
        raise FormatError(f"It is not valid JSON: {error}.") from None
    except RecursionError:
        raise FormatError("Its JSON is nested too deeply.") from None


def _number(text: str) -> float:
    """JSON has one kind of number, so a tool that saved the file again may spell 2 as 2.0."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _cpio_members(data: bytes) -> dict[str, bytes]:
    members: dict[str, bytes] = {}
    offset = 0
    while (order := CPIO_BYTE_ORDERS.get(data[offset : offset + 2])) is not None:
        name_start = offset + _HEADER_BYTES
        if name_start > len(data):
            break
        name_length, high, low = struct.unpack_from(f"{order}3H", data, name_start - 6)
        name = data[name_start : name_start + name_length].rstrip(b"\0").decode(errors="replace")
        if name == "TRAILER!!!":
            if not members:
                raise FormatError("The CPIO archive is empty.")
            return members
        start, length = name_start + name_length + name_length % 2, high << 16 | low
        members.setdefault(name, data[start : start + length])
        offset = start + length + length % 2
    raise FormatError(f"The CPIO archive is damaged or cut short at byte {min(offset, len(data))}.")
