"""The program of a chain: kernels turned into functions, behind one kernel that calls them."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping

from workbench.backends.opencl.codegen.launch import Code
from workbench.backends.opencl.codegen.source import KernelSource, read_kernel_file
from workbench.backends.opencl.driver.programs import renamed

COUNTER_PITCH = 16
"""How many 64-bit words lie between the counters of a chain's state."""

_KERNEL = re.compile(r"\n(?:VECTORISED )?kernel (?:TASK )?void (\w+)\(PARAMETERS\)")
# Each starts with plain text, which `re` finds far faster than it tries alternatives.
_SIGNS_OF_A_WORK_GROUP = [
    re.compile(sign)
    for sign in (
        r"barrier\(",
        r"get_(?:local|group|num)_\w+\(",
        r"sub_group\w*\(",
        r"\n\s*(?:__)?local\b",
    )
]
_WORK_ITEM_AS_ARGUMENTS = """\
#define get_global_id(axis) item_number
#define get_global_size(axis) item_count
"""


@functools.lru_cache(maxsize=1024)
def can_call(source: str) -> bool:
    """Whether a kernel, called as a function for each of its work-items, would do the same."""
    needs_a_group = any(sign.search(source) for sign in _SIGNS_OF_A_WORK_GROUP)
    return not needs_a_group and bool(_KERNEL.search(source))


def chain_source(kernels: Mapping[KernelSource, Code], workers: int) -> KernelSource:
    """`kernels` have their groups and parameters. In a command, each goes by its position here.

    A task is one work-group.
    """
    functions, cases = [], []
    for number, (kernel, parameters) in enumerate(kernels.items()):
        [group] = kernel.group or ()
        function = renamed(kernel._replace(source=_as_function(kernel.source, group)), f"_{number}")
        are_pointers = [True] * len(parameters.tensors) + [False] * len(parameters.sizes)
        are_pointers += [True, False] if parameters.fault else []
        arguments = "".join(
            f", {'(global void *)' * is_pointer}arguments[{place}]"
            for place, is_pointer in enumerate(are_pointers)
        )
        functions.append(function.source)
        cases.append(
            f"    case {number}: for (int item = 0; item < {group}; item++)\n"
            f"        {function.entry}(task * {group} + item, tasks * {group}{arguments}); break;\n"
        )
    text = (
        f"{''.join(functions)}"
        "static void run_task(ulong number, ulong task, ulong tasks, const global ulong *arguments)"
        f" {{\n    switch (number) {{\n{''.join(cases)}    }}\n}}\n"
        f"#define WORKERS {workers}\n#define COUNTER_PITCH {COUNTER_PITCH}\n"
        f"{read_kernel_file('cpu/chain.cl')}"
    )
    return KernelSource(text, "chain")


def _as_function(source: str, group: int) -> str:
    # One function of all tasks would be slow to compile; a call for each small item, slow to run.
    inlining = "noinline" if group == 1 else "always_inline"
    source = _KERNEL.sub(rf"\nstatic __attribute__(({inlining})) void \1(PARAMETERS)", source)
    source = source.replace(
        "#define PARAMETERS ", "#define PARAMETERS size_t item_number, size_t item_count, "
    )
    source = source.replace("#define ARGUMENTS ", "#define ARGUMENTS item_number, item_count, ")
    return _WORK_ITEM_AS_ARGUMENTS + source
