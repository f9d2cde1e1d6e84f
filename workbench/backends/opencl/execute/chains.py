"""Chains: on a CPU, kernels that follow each other run in one launch.

Intel's CPU runtime takes about 7 microseconds to queue a launch, hand it to its threads and join
them, and a command buffer saves none of that. In a chain, `kernels_cl/cpu/chain.cl` calls the same
kernels as functions, by a table of commands that holds their arguments.
"""

from __future__ import annotations

import itertools
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from workbench import ops
from workbench.backends.opencl.codegen.launch import Code
from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.driver import memory
from workbench.backends.opencl.driver.chain_source import COUNTER_PITCH, can_call, chain_source
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.memory import Allocation
from workbench.backends.opencl.driver.programs import BuildError
from workbench.backends.opencl.driver.pyopencl_private import set_scalar_argument
from workbench.backends.opencl.driver.verdicts import is_tried
from workbench.backends.opencl.execute.arguments import Arguments, Supply
from workbench.backends.opencl.plan.candidates import CANDIDATES
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.plan.plan import CallSizes

LEAST_SAVED_LAUNCHES = 12
"""Fewer are not worth a program of their own, whose kernels no other plan can share."""
_MOST_STRAYS = 4  # launches that run alone so that the others can use a program that is built
_MOST_PROGRAMS = 8  # kept for one stage
_TASKS, _STARTED, _FINISHED = 2, 3, 4  # the words of a command, as chain.cl has them


class ChainProgram(NamedTuple):
    handle: cl.Kernel
    numbers: Mapping[KernelSource, int]
    """What a command calls each of its kernels."""
    state: Allocation


class Chainer:
    """Makes the chains of one stage's plans, which share programs where they can."""

    def __init__(self, device: Device) -> None:
        self.is_repeated = False
        """Whether the stage runs many times in a call, so that saving any launch pays."""
        self._device = device
        self._programs: list[ChainProgram] = []

    def chain_for(self, kernels: Sequence[Kernel], arguments: Arguments) -> Chain | None:
        """None if a chain would not pay."""
        links = {n: k.original._replace(work=()) for n, k in enumerate(kernels) if _fits(k)}
        saved = sum(position + 1 in links for position in links)
        if saved < (1 if self.is_repeated else LEAST_SAVED_LAUNCHES):
            return None
        workers = self._device.compute_units
        for program in self._programs:
            covered = {n: source for n, source in links.items() if source in program.numbers}
            if len(links) - len(covered) <= min(_MOST_STRAYS, len(links) // 4):
                return Chain(program, covered, arguments, workers)
        built = self._build({source: kernels[n].parameters for n, source in links.items()})
        return built and Chain(built, links, arguments, workers)

    def _build(self, kernels: Mapping[KernelSource, Code]) -> ChainProgram | None:
        device, programs = self._device, self._device.session.programs
        try:
            [handle] = programs.kernels([chain_source(kernels, device.compute_units)])
        except BuildError as error:
            programs.kernels(list(kernels))  # names the kernel, if one is at fault
            warnings.warn(f"Kernels run one by one, which is slower. {error!s:.1000}", stacklevel=2)
            return None
        state = memory.upload(device, np.zeros((2 + device.compute_units, COUNTER_PITCH), np.int64))
        handle.set_arg(0, state.buffer)
        program = ChainProgram(handle, dict(zip(kernels, itertools.count())), state)
        self._programs = [program, *self._programs][:_MOST_PROGRAMS]
        return program


def runs_chains(device: Device) -> bool:
    """A chain reads host addresses and calls the C library, which OpenCL does not promise."""
    is_intel_cpu = device.kind == "cpu" and "Intel" in device.platform and device.emulator is None
    can_address = device.shares_host_memory and sys.platform == "linux"
    return is_intel_cpu and can_address and is_tried(device)


def _fits(kernel: Kernel) -> bool:
    """Whether it is one of our own, unedited, and loses nothing as a function.

    The runtime vectorises a launch across each group's items, which only arithmetic gains from.
    """
    selection = kernel.selection
    candidate = selection and CANDIDATES[type(selection.site.op)].get(kernel.candidate)
    is_ours = kernel.replacement is None and (not candidate or candidate.is_built_in)
    op = selection.site.op if selection else kernel.node.op
    is_light = op.moves_data or isinstance(op, ops.Iota | ops.BlockQuantizedGather)
    has_tasks = kernel.group == (1,) or (is_light and len(kernel.group or ()) == 1)
    return is_ours and has_tasks and can_call(kernel.source)


class Chain:
    """The commands for the kernels at the positions of `links`."""

    def __init__(
        self,
        program: ChainProgram,
        links: Mapping[int, KernelSource],
        arguments: Arguments,
        workers: int,
    ) -> None:
        self._program, self._work = program, (workers,)
        self.spans: dict[int, range] = {}
        """The words of each kernel's command in the table, by the kernel's position."""
        words: list[int] = []
        pairs: dict[Supply, list[tuple[int, int]]] = {supply: [] for supply in Supply}
        shares: dict[tuple[int, int], int] = {}  # each pair of a work and a group, numbered
        tasks = []
        for position, source in links.items():
            start, taken = len(words), arguments.of_kernel[position]
            words += [_FINISHED + 1 + len(taken), program.numbers[source], 0, 0, 0]
            [group] = source.group or ()
            share = shares.setdefault((arguments.work_of_kernel[position], group), len(shares))
            tasks.append((start + _TASKS, share))
            for supply, number in taken:
                pairs[supply].append((len(words), number))
                words.append(number)  # which is all that a fault's code needs
            self.spans[position] = range(start, len(words))
        self._template = np.array(words, np.int64)
        self._shares = list(shares)
        self._tasks, self._lasting, self._passing, self._scalars = (
            _Patch(each)
            for each in (tasks, pairs[Supply.LASTING], pairs[Supply.PASSING], pairs[Supply.SCALAR])
        )
        self._sizes: CallSizes | None = None
        self._tables: list[np.ndarray] = []
        self._address = 0

    def set_lasting(self, buffers: Sequence[Allocation]) -> None:
        self._lasting.apply(self._template, [buffers[n].address for n in self._lasting.numbers])

    def set_changed(self, sizes: CallSizes, buffers: Sequence[Any]) -> None:
        """Make the table for the next launches. Those that are queued keep theirs."""
        template = self._template
        if sizes is not self._sizes:
            self._sizes = None  # in case of an interrupt
            self._scalars.apply(template, [sizes.scalars[n] for n in self._scalars.numbers])
            self._tasks.apply(template, [sizes.works[n][0] // group for n, group in self._shares])
            self._sizes = sizes
        self._passing.apply(template, [buffers[n].address for n in self._passing.numbers])
        self._use(template.copy())

    def enqueue(self, queue: cl.CommandQueue, first: int, last: int) -> cl.Event:
        """Queue the kernels from position `first` to `last`, both included."""
        return self._enqueue_words(queue, self.spans[first].start, self.spans[last].stop)

    def enqueue_turns(
        self, queue: cl.CommandQueue, turns: Sequence[CallSizes], steps: Sequence[int]
    ) -> None:
        """Queue all kernels once for each of `turns`, in one launch.

        From turn to turn, each buffer of `set_changed` moves on by its number of bytes in `steps`.
        """
        table = np.tile(self._template, (len(turns), 1))
        self._scalars.apply_rows(table, [each.scalars for each in turns])
        tasks = [[each.works[n][0] // group for n, group in self._shares] for each in turns]
        self._tasks.apply_rows(table, tasks)
        self._passing.shift_rows(table, steps)
        self._use(table)
        self._enqueue_words(queue, 0, table.size)

    def _use(self, table: np.ndarray) -> None:
        self._tables.append(table)
        self._address = table.ctypes.data

    def _enqueue_words(self, queue: cl.CommandQueue, start: int, stop: int) -> cl.Event:
        handle = self._program.handle
        set_scalar_argument(handle, 1, np.int64(self._address + 8 * start))
        set_scalar_argument(handle, 2, np.int64(self._address + 8 * stop))
        return cl.enqueue_nd_range_kernel(queue, handle, self._work, (1,))

    def forget_tables(self) -> None:
        """The device is idle, so only the latest can be needed again."""
        del self._tables[:-1]

    def ask_for_times(self) -> None:
        """Have the next launches note when each command starts and ends."""
        self._tables[-1][[span.start + _STARTED for span in self.spans.values()]] = -1

    def nanoseconds(self, position: int) -> tuple[int, int]:
        """When a kernel started and ended, on a clock of the chain's own."""
        command = self._tables[-1][self.spans[position].start :]
        return int(command[_STARTED]), int(command[_FINISHED])


class _Patch:
    """Some words of a table, each of which takes the value with a certain number."""

    def __init__(self, pairs: Sequence[tuple[int, int]]) -> None:
        self._words, self._sources = np.array(pairs, np.intp).reshape(-1, 2).T.copy()
        distinct, self._places = np.unique(self._sources, return_inverse=True)
        self.numbers: list[int] = distinct.tolist()

    def apply(self, table: np.ndarray, values: Sequence[int]) -> None:
        """`values` are those of `numbers`."""
        if values:
            table[self._words] = np.array(values, np.int64)[self._places]

    def apply_rows(self, tables: np.ndarray, values: Sequence[Sequence[int]]) -> None:
        """Each row of `values` has those of all numbers, for its row of `tables`."""
        tables[:, self._words] = np.array(values, np.int64)[:, self._sources]

    def shift_rows(self, tables: np.ndarray, steps: Sequence[int]) -> None:
        """Have each word grow from row to row, by the step for its number."""
        tables[:, self._words] += np.outer(range(len(tables)), np.array(steps)[self._sources])
