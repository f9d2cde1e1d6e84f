"""Reading named arrays from a NumPy archive."""

from __future__ import annotations

import zipfile
import zlib

import numpy as np
from numpy.lib.npyio import NpzFile

from workbench.common.files import PathLike, as_path
from workbench.ir import FormatError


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
