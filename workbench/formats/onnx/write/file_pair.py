"""Replacing a model and its weights file as one, without touching any other model's weights.

Two files cannot be renamed at once. So the new weights get a name that nothing refers to, and
the one rename of the model switches from the old pair to the new. Then, if the usual name
NAME.data is no longer needed, the weights take it by the same steps. A crash at any point leaves a
whole model.
"""

from __future__ import annotations

import os
import re
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from workbench.common.files import atomic_write, reporting_write_errors

_LARGEST_MODEL = 2**31  # protobuf's limit
_CHUNK = 2**22
_FIRST_BYTE = b"\x08"  # the tag of `ir_version`, with which a binary model begins
_MODEL_ENDINGS = (".onnx", ".onnxjson", ".onnxtxt", ".onnxtext", ".textproto", ".pbtxt", ".txtpb")


def replace_pair(
    path: Path, serialize: Callable[[str], bytes], write_weights: Callable[[BinaryIO], None]
) -> None:
    """`serialize(location)` gives the model that finds its weights under that name."""
    place = _Place(path)
    usual = f"{place.model.name}.data"
    with reporting_write_errors(path), _locked(place.model.parent) as sync_folder:

        def switch_to(name: str) -> None:
            place.link_beside_alias(name)
            sync_folder()
            with atomic_write(path) as file:
                file.write(serialize(name))
            sync_folder()

        old = place.own_weights()
        name = usual if place.is_free(usual) else place.new_name()
        created = [name]
        try:
            like = [*map(place.file, old), place.model]
            with atomic_write(place.file(name), like) as file:
                write_weights(file)
            switch_to(name)
            is_spare = not place.is_used(usual) if usual in old else place.is_free(usual)
            if is_spare:
                created += [usual, twin := place.new_name()]
                with suppress(OSError):  # Without hard links, the first name stays.
                    os.link(place.file(name), place.file(twin))
                    place.file(twin).replace(place.file(usual))
                    switch_to(usual)
        finally:
            place.remove_unused([*created, *old])


class _Place:
    """Where a model lies. If it is saved through a symbolic link, that is its alias."""

    def __init__(self, path: Path) -> None:
        self.model = Path(os.path.realpath(path))
        # Engines look for the weights beside the path that they are given, link or not.
        self._folders = list(dict.fromkeys([self.model.parent, path.parent.resolve()]))

    def file(self, name: str) -> Path:
        return self.model.with_name(name)

    def new_name(self) -> str:
        return f"{self.model.name}.{secrets.token_hex(4)}.data"

    def own_weights(self) -> list[str]:
        """The files that the model refers to, of those that a save would name so."""
        pattern = re.compile(re.escape(self.model.name) + r"(\.[0-9a-f]{8})?\.data")
        names = filter(pattern.fullmatch, os.listdir(self.model.parent))
        return [name for name in names if _refers_to(self.model, name)]

    def is_free(self, name: str) -> bool:
        """Whether a new file of this name would replace nothing, and be read by no model."""
        is_taken = os.path.lexists(self.file(name)) or any(
            os.path.lexists(link) and not self._leads_to(link, name) for link in self._links(name)
        )
        return not is_taken and not self.is_used(name)

    def link_beside_alias(self, name: str) -> None:
        for link in self._links(name):
            if not self._leads_to(link, name):
                link.symlink_to(os.path.relpath(self.file(name), link.parent))

    def remove_unused(self, names: list[str]) -> None:
        for name in names:
            if os.path.lexists(self.file(name)) and not self.is_used(name):
                with suppress(OSError):  # Windows keeps a file that is open.
                    for link in self._links(name):
                        if self._leads_to(link, name):
                            link.unlink()
                    self.file(name).unlink()

    def _links(self, name: str) -> list[Path]:
        return [folder / name for folder in self._folders[1:]]

    def _leads_to(self, link: Path, name: str) -> bool:
        return link.is_symlink() and os.path.realpath(link) == os.path.realpath(self.file(name))

    def is_used(self, name: str) -> bool:
        """Whether the model or any neighbour, such as a backup of it, refers to this file."""
        if _refers_to(self.model, name):
            return True
        neighbours = (each for folder in self._folders for each in folder.iterdir())
        return any(
            self._leads_to(each, name) or _refers_to(each, name)
            for each in neighbours
            if each.name != name
        )


def _refers_to(path: Path, name: str) -> bool:
    """Whether `path` looks like an ONNX model and holds `name`. In doubt, it does."""
    encoded = os.fsencode(name)
    # Protobuf puts the length before a string; a text format puts a quote.
    before = bytes([len(encoded)]) if len(encoded) < 128 else b""
    needles = [before + encoded, b"/" + encoded, b'"' + encoded]
    is_named_as_model = path.suffix.lower() in _MODEL_ENDINGS
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_MODEL:
            return False
        with path.open("rb") as file:
            window = file.read(1)
            if window != _FIRST_BYTE and not is_named_as_model:
                return False
            while chunk := file.read(_CHUNK):
                window = window[-len(encoded) :] + chunk
                if encoded in window and any(needle in window for needle in needles):
                    return True
    except OSError:
        return is_named_as_model
    return False


@contextmanager
def _locked(folder: Path) -> Iterator[Callable[[], None]]:
    """Make other saves into `folder` wait. Gives a function that puts its entries on disk."""
    if sys.platform == "win32":  # which cannot open a folder
        yield lambda: None
        return
    import fcntl

    with ExitStack() as stack:
        descriptor = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, descriptor)

        def sync() -> None:
            with suppress(OSError):  # Some network file systems offer neither this nor locks.
                os.fsync(descriptor)

        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield sync
