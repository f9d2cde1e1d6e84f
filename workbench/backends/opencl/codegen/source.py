"""From a launch to OpenCL C that builds on its own, and the arguments that it takes."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Iterator, Mapping
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import NamedTuple

from workbench.backends.opencl.codegen import element_types
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import round_up, varies
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.ir import DType, InputError

_INCLUDE = re.compile(r'^#include "([^"]+)".*\n', re.MULTILINE)
_LARGEST_SMALL_INDEX = 2**31 - 2**20  # leaves room for rounding up to whole groups
_PRELUDE = """\
#define INLINE static inline __attribute__((always_inline))
#define JOIN(a, b) JOIN_EXPANDED(a, b)
#define JOIN_EXPANDED(a, b) a##b
"""
GROUP_ID_IN_SLICES = """\
// A long launch is cut into slices, and OpenCL numbers the groups of each from zero.
#define get_group_id(axis) \\
    (get_group_id(axis) + (uint)get_global_offset(axis) / (uint)get_local_size(axis))
"""
_FAULT_PARAMETERS = {"fault_flag": "global int *", "fault_code": "const int "}


class KernelSource(NamedTuple):
    """All that a driver needs to build and launch a kernel, but for its arguments.

    It is plain data, which the kernel lab edits and sends to another process.
    """

    source: str
    """OpenCL C that builds on its own."""
    entry: str
    """The name of the kernel function."""
    work: tuple[int, ...] = ()
    group: tuple[int, ...] | None = None

    def without_sizes(self) -> KernelSource:
        """The part that decides what is built."""
        return KernelSource(self.source, self.entry)


def assemble(launch: Launch, name: str | None = None) -> tuple[KernelSource, Code]:
    """Put a launch's defines, generated code and file together. `name` renames its kernel.

    The `Code` has the kernel's parameters, in order: `reads`, `writes`, the dynamic `sizes`, and
    two more if it has a `fault`.
    """
    whole = Code("", dict(launch.reads), dict(launch.writes), dict(launch.sizes), launch.fault)
    for code in launch.code:
        whole.text += code.text
        whole.reads |= code.reads
        whole.writes |= code.writes
        whole.sizes |= code.sizes
        whole.fault = whole.fault or code.fault
    tensors, is_long = whole.tensors, needs_long_index(*whole.tensors) or _has_long(whole.sizes)
    arguments = {label: size for label, size in whole.sizes.items() if varies(size)}
    header = [f"#define INDEX {'long' if is_long else 'int'}"]
    if any(tensor.dtype is DType.f64 for tensor in tensors) or "double" in whole.text:
        header.append("#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
    header += _defines(launch, whole.sizes)
    for label, tensor in (*launch.reads.items(), *launch.writes.items()):
        header += _access_macros(label, tensor.dtype, launch.width, label in launch.writes)
    header += _parameter_macros(whole, list(arguments))
    if any(element_types.is_narrow_float(t.dtype) and t.dtype is not DType.f16 for t in tensors):
        whole.include("common/narrow_floats.cl")
    generated = "\n".join([_PRELUDE, *header, "", whole.text])
    text = f"{generated}\n{_text_of(launch.file)}"
    source, entry = _completed(text, launch.entry_name, name or launch.entry_name)
    group = launch.group and tuple(map(int, launch.group))
    work = tuple(map(round_up, launch.work, group) if group else launch.work)
    work = tuple(size if varies(size) else int(size) for size in work)
    parameters = Code("", whole.reads, whole.writes, arguments, whole.fault, is_long)
    return KernelSource(source, entry, work, group), parameters


def needs_long_index(*tensors: TensorView) -> bool:
    """Whether an `int` cannot count the elements of one of `tensors`."""
    return any(
        tensor.size > _LARGEST_SMALL_INDEX
        or tensor.storage.nbytes > _LARGEST_SMALL_INDEX * tensor.dtype.itemsize
        for tensor in tensors
    )


@functools.cache
def read_kernel_file(path: str) -> str:
    """The text of a file in `kernels_cl`."""
    return resources.files("kernels_cl").joinpath(path).read_text(encoding="utf-8")


@functools.cache
def source_hash() -> str:
    """Of every kernel and every candidate, since a change to either outdates what was measured."""
    digest = hashlib.sha256()
    for package in ("kernels_cl", "workbench.backends.opencl.kernels"):
        for file in _source_files(resources.files(package)):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:20]


def _source_files(folder: Traversable) -> Iterator[Traversable]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _source_files(entry)
        elif entry.name.endswith((".cl", ".py")):
            yield entry


def _text_of(file: str | Path) -> str:
    if isinstance(file, str):
        return read_kernel_file(file)
    try:
        return file.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the kernel file {file}: {error}") from None


def _has_long(sizes: Mapping[str, int]) -> bool:
    return any(abs(size) > _LARGEST_SMALL_INDEX for size in sizes.values())


def _defines(launch: Launch, sizes: Mapping[str, int]) -> Iterator[str]:
    defines = {"WIDTH": launch.width} if launch.width else {}
    for name, value in {**defines, **launch.defines}.items():
        if isinstance(value, float):
            value = element_types.literal(value, DType.f32)
        yield f"#define {name} {value if isinstance(value, str) else int(value)}"
    # The cast makes `#if SIZE` an error, as it would be silently wrong once the size varies.
    yield from (f"#define {name} ((INDEX){n})" for name, n in sizes.items() if not varies(n))


@functools.lru_cache(maxsize=1024)
def _access_macros(name: str, dtype: DType, width: int | None, is_written: bool) -> tuple[str, ...]:
    upper = name.upper()
    macros = {
        f"{upper}_TYPE": element_types.computing_type(dtype),
        f"{upper}_STORED": element_types.stored_type(dtype),
    }
    if width:
        macros[f"{upper}_VECTOR"] = element_types.computing_type(dtype, width)
    for mark, lanes in [("", 1), ("V", width)] if width else [("", 1)]:
        macros[f"LOAD{mark}_{upper}(at)"] = element_types.load(dtype, name, "at", lanes)
        if is_written:
            statement = element_types.store(dtype, name, "at", "(item)", lanes)
            macros[f"STORE{mark}_{upper}(at, item)"] = statement
    return tuple(f"#define {macro} {meaning}" for macro, meaning in macros.items())


def _parameter_macros(whole: Code, sizes: list[str]) -> Iterator[str]:
    written = [tensor.storage for tensor in whole.writes.values()]
    read = [tensor.storage for tensor in whole.reads.values()]
    overlaps = len(set(written).difference(read)) < len(written)
    pointer = "*" if overlaps else "*restrict "
    types = {}
    for qualifier, tensors in (("const ", whole.reads), ("", whole.writes)):
        for name, tensor in tensors.items():
            types[name] = f"global {qualifier}{element_types.stored_type(tensor.dtype)} {pointer}"
    types |= dict.fromkeys(sizes, "const INDEX ")
    if whole.fault:
        types |= _FAULT_PARAMETERS
        yield "#define RAISE_FAULT() atomic_min(fault_flag, fault_code)"
    declarations = ", \\\n    ".join(type + name for name, type in types.items())
    yield f"#define PARAMETERS \\\n    {declarations}"
    yield f"#define ARGUMENTS {', '.join(types)}"


@functools.lru_cache(maxsize=512)
def _completed(text: str, entry: str, name: str) -> tuple[str, str]:
    """Put each included file in place of its first `#include`, and give the kernel its name."""
    included = set()

    def expanded(text: str) -> str:
        return _INCLUDE.sub(lambda match: first_time(match[1]), text)

    def first_time(file: str) -> str:
        if file in included:
            return ""
        included.add(file)
        return expanded(read_kernel_file(file))

    text = expanded(text)
    if "get_group_id" in text:
        text = GROUP_ID_IN_SLICES + text
    text, renamed = re.subn(rf"\bvoid(\s+){entry}\(", rf"void\g<1>{name}(", text)
    return text, name if renamed else entry
