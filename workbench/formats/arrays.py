"""Named arrays in a NumPy archive."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping

import numpy as np
from numpy.lib.npyio import NpzFile

from workbench.common.files import PathLike, as_path, atomic_write
from workbench.ir import DType, FormatError


def read_npz(path: PathLike, what: str = "inputs") -> dict[str, np.ndarray]:
    """The arrays of an .npz file, by name."""
    try:
        with as_path(path).open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            return dict(archive)
    except OSError as error:
        cause = error.strerror or str(error)
    except zipfile.BadZipFile:
        cause = "it is not a whole .npz file, such as `numpy.savez(path, name=array)` writes"
    except (ValueError, EOFError, zlib.error) as error:
        cause = f"it is damaged, or holds more than numbers ({error})"
    raise FormatError(f"Cannot read {what} from {path}: {cause}.")


def write_npz(path: PathLike, arrays: Mapping[str, np.ndarray]) -> None:
    """Not `np.savez`, which takes names as keywords and has no bf16 or other narrow types.

    Those are stored widened. NumPy's own types stay, so that another engine takes them as they are.
    """
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            is_numpys = array.dtype.type.__module__ == "numpy"
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(
                    entry, array if is_numpys else array.astype(DType.of(array.dtype).widened.numpy)
                )
