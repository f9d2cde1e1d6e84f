"""Telling a file's format from its first bytes, and naming the files that are not models."""

from __future__ import annotations

import codecs
import json
import re
import zipfile
from pathlib import Path
from typing import Literal

from workbench.ir import FormatError

WBG_MAGIC = b"\x89WBG\r\n\x1a\n"
CPIO_BYTE_ORDERS = {b"\xc7\x71": "<", b"\x71\xc7": ">"}  # by the first two bytes
LFS_POINTER = "version https://git-lfs"
_JSON_STARTS = ("[", "{")

_ARCHIVE = "archive; unpack the model first"
_ARRAYS = "holds NumPy arrays but no graph"
_CHECKPOINT = "is a PyTorch checkpoint or another pickle; export it with `torch.onnx.export` first"
_CONVERT = "open the ONNX model that it came from, or convert it to ONNX"
_NO_GRAPH = "which holds weights but no graph; export the model to ONNX"
_SIGNATURES = {
    rb"\x80[\x02-\x05]": _CHECKPOINT,
    rb'.{4}\0{4}\{"': f"is a safetensors file, {_NO_GRAPH}",
    rb"GGUF": f"is a GGUF file, {_NO_GRAPH}",
    rb"\x93NUMPY": _ARRAYS,
    rb".{3}\0TFL3": f"is a TensorFlow Lite model; {_CONVERT}",
    rb".{3}\0ORTM": f"is in ONNX Runtime's own format; {_CONVERT}",
    rb"\x89HDF": f"is an HDF5 file, such as Keras saves; {_CONVERT}",
    rb"\x1f\x8b": f"is a gzip {_ARCHIVE}",
    rb"BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|.{256}\0ustar": f"is an {_ARCHIVE}",
    rb"\0{64}": "begins with zeros; its download or its copy did not finish",
}


def detect_format(path: Path) -> Literal["onnx", "ngraph", "wbg"]:
    """ONNX has no signature, so it is what remains."""
    try:
        if path.is_fifo():  # opening one would wait, and its reader would miss the first bytes
            raise FormatError(f"{path} is a pipe; save the model to a file first.")
        with path.open("rb") as file:
            head = file.read(4096)
    except FileNotFoundError:
        raise FormatError(f"{path} does not exist.") from None
    except IsADirectoryError:
        raise FormatError(f"{path} is a folder, not a model file.") from None
    except OSError as error:
        raise FormatError(f"Cannot read {path}: {error.strerror}.") from None
    if head and WBG_MAGIC.startswith(head[: len(WBG_MAGIC)]):
        return "wbg"
    if head[:2] in CPIO_BYTE_ORDERS:
        return "ngraph"
    text = codecs.decode(head, json.detect_encoding(head), "replace").lstrip()
    if complaint := _not_a_model(path, head, text):
        raise FormatError(f"{path} {complaint}.")
    return "ngraph" if text.startswith(_JSON_STARTS) else "onnx"


def _not_a_model(path: Path, head: bytes, text: str) -> str | None:
    if head.startswith(b"PK\x03\x04"):
        return _kind_of_zip(path)
    for signature, complaint in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return complaint
    if not text:
        return "is empty"
    if text.startswith(LFS_POINTER):
        return "is a Git LFS pointer, not the model; fetch the model with `git lfs pull`"
    if text.startswith(_JSON_STARTS) and re.search(r'"cat"\s*:\s*"(Session|Node)"', text):
        return "is a profile of ONNX Runtime's; open it with `wb.load(path, model=...)`"
    if re.match(r"(<\?xml.*?>\s*)?<net\b", text):
        return f"is an OpenVINO model; {_CONVERT}"
    if text.lower().startswith(("<!doctype", "<html", "<head", "<?xml", "<!--")):
        return "is an HTML or XML page, not a model; download the raw file instead"
    if not text.startswith(_JSON_STARTS) and "".join(text.split()).isprintable():
        return (
            f"is text, not a model file: it begins {text.splitlines()[0][:40]!r}. "
            "`wb.parse` reads our text form, and `wb.load(onnx.load(path))` reads ONNX's"
        )
    return None


def _kind_of_zip(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return "is a zip archive or a PyTorch checkpoint, and is truncated or damaged"
    if any(name.endswith((".pkl", "/archive_format")) for name in names):
        return _CHECKPOINT
    return _ARRAYS if all(name.endswith(".npy") for name in names) else f"is a zip {_ARCHIVE}"
