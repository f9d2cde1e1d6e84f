"""Keeping weights on disk as kernels want them, so that the next process need not pack them.

An entry's key is the function that makes it, with all that the function reads. So it serves every
plan that packs those weights in that way, whatever its shapes and options.
"""

from __future__ import annotations

from collections.abc import Sequence

from workbench.backends.opencl.codegen.tensors import Storage
from workbench.cache import results, store
from workbench.cache.installation import require_unchanged
from workbench.cache.keys import key_of
from workbench.ir import Tensor

_KIND = "weights"
_LEAST_BYTES = 32 << 10


def packed_files(storages: Sequence[Storage]) -> dict[Storage, store.SealedFile]:
    """The entry of each constant that is worth one. It need not exist yet."""
    packed = [s for s in storages if s.nbytes >= _LEAST_BYTES and _takes_work(s.constant_key)]
    is_worth_it = sum(storage.nbytes for storage in packed) >= results.LEAST_WEIGHT_BYTES
    files = {}
    if is_worth_it and (code := results.full_key(_KIND)):
        for storage in packed:
            with results.unless_uncacheable(_KIND):
                files[storage] = store.SealedFile(_KIND, key_of(code, storage.load))
    return files


def has_room(storages: Sequence[Storage]) -> bool:
    """Make room for these, if they may be stored."""
    sizes = [store.sealed_size(storage.nbytes) for storage in storages]
    if sizes:
        with results.unless_uncacheable(_KIND):
            require_unchanged()
            return store.make_room(_KIND, sum(sizes))
    return False


def _takes_work(constant_key: object) -> bool:
    """Whether it is packed or folded. Any other is as quick to read from the model itself."""
    return not isinstance(constant_key, Tensor) or constant_key.recipe_depth > 0
