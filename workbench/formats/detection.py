"""Telling a file's format from its first bytes, and naming the files that are not models."""

from __future__ import annotations

import codecs
import json
import zipfile
from pathlib import Path
from typing import Literal

from workbench.ir import FormatError

WBG_MAGIC = b"\x89WBG\r\n\x1a\n"
_CPIO_MAGIC = (b"\xc7\x71", b"\x71\xc7")
_PICKLE_MAGIC = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_CHECKPOINT = "is a PyTorch checkpoint or another pickle; export it with `torch.onnx.export` first"


def detect_format(path: Path) -> Literal["onnx", "ngraph", "wbg"]:
    """ONNX has no signature, so it is what remains."""
    try:
        with path.open("rb") as file:
            head = file.read(4096)
    except FileNotFoundError:
        raise FormatError(f"{path} does not exist.") from None
    except IsADirectoryError:
        raise FormatError(f"{path} is a folder, not a model file.") from None
    except OSError as error:
        raise FormatError(f"Cannot read {path}: {error.strerror}.") from None
    text = codecs.decode(head, json.detect_encoding(head), "replace").lstrip()
    if complaint := _not_a_model(path, head, text):
        raise FormatError(f"{path} {complaint}.")
    if WBG_MAGIC.startswith(head[: len(WBG_MAGIC)]):
        return "wbg"
    return "ngraph" if head.startswith(_CPIO_MAGIC) or text.startswith(("[", "{")) else "onnx"


def _not_a_model(path: Path, head: bytes, text: str) -> str | None:
    if not text:
        return "is empty"
    if text.startswith("version https://git-lfs"):
        return "is a Git LFS pointer, not the model; fetch the model with `git lfs pull`"
    if text.lower().startswith(("<!doctype", "<html", "<head", "<?xml", "<!--")):
        return "is an HTML or XML page, not a model; download the raw file instead"
    if head.startswith(_PICKLE_MAGIC):
        return _CHECKPOINT
    if head[8:10] == b'{"' and head[4:8] == bytes(4):
        return "is a safetensors file, which holds weights but no graph; export the model to ONNX"
    if head.startswith(b"PK\x03\x04"):
        return _CHECKPOINT if _holds_pickle(path) else "is a zip archive; unpack the model first"
    if head.startswith(b"\x1f\x8b"):
        return "is a gzip archive; unpack the model first"
    return None


def _holds_pickle(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(".pkl") for name in archive.namelist())
    except (zipfile.BadZipFile, OSError):
        return False
