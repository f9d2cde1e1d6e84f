"""Random valid graphs, each with its inputs, its outputs and how far rounding may move them.

A graph is evaluated as it grows: once plainly, and twice with noise the size of rounding errors.
A step is dropped if the noise changes its result much, as it does at a tie or after cancellation.
So any correct engine must agree on what remains.
"""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import workbench as wb
from tests.properties.steps import FLOATS, INTEGERS, Steps
from workbench import ops
from workbench.ir import DType, TensorType
from workbench.ir.evaluation import evaluate_op
from workbench.ir.table import postorder

_MOST_ELEMENTS = 4000
_LARGEST_VALUE = 1e4  # which f16 holds, and whose square i32 does
_MOST_TRIES = 200
_EXACT_FAMILIES = ("terminals", "shapes", "movement", "arrangement", "selection", "regions")
_EXACT_OPS = (ops.Relu, ops.Abs, ops.Negative, ops.Sign, ops.Floor, ops.Ceiling, ops.Round)
_EXACT_OPS += (ops.Max, ops.Min, ops.Maximum, ops.Minimum, ops.Select, ops.Gather, ops.BitCast)
_UNSUITABLE = (wb.WorkbenchError, IndexError, ValueError, TypeError, ArithmeticError)


@dataclass
class Case:
    seed: int
    graph: wb.Graph
    inputs: list
    outputs: list
    tolerances: list
    empty_ops: set  # the labels of the ops that take or give an empty tensor

    def assert_gives(self, outputs, engine, slack=0.0):
        """`slack` is a further error, relative to the largest element."""
        assert len(outputs) == len(self.outputs)
        for index, (got, wanted) in enumerate(zip(outputs, self.outputs, strict=True)):
            label = f"{engine}, seed {self.seed}, output {index}"
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), label
            allowed = self.tolerances[index] + slack * _size(wanted) * (wanted.dtype.kind == "f")
            if not _distance(got, wanted) <= allowed:
                got, wanted = got.astype(float), wanted.astype(float)
                np.testing.assert_allclose(got, wanted, 0, allowed, err_msg=label)

    def __repr__(self):
        return f"random_case({self.seed}):\n{wb.to_text(self.graph)}"


def random_case(seed, size=None, steps=None, dtype=None, nonfinite=False):
    """With one seed, a smaller size gives the start of a larger one, so failures shrink.

    `steps` names the ones to grow by, without their `grow_`. With `nonfinite`, the inputs are
    floats with a NaN or some infinities among them.
    """
    return _Growth(seed, dtype, nonfinite).case(size or 2 + seed % 5, steps or _STEP_NAMES)


class _Growth(Steps):
    def __init__(self, seed, dtype, nonfinite):
        self.seed, self.random, self.nonfinite = seed, np.random.default_rng(seed), nonfinite
        self.dtype = dtype or self.pick(*FLOATS, *FLOATS, *INTEGERS * (not nonfinite))
        # Symbols are the seed's own, so that graphs can be packed into one.
        self.extents = {f"{name}{seed}": self.pick(0, 1, 1, 2, 3, 3, 5, 8) for name in "nm"}
        extents = (1, 1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 16, 17, 33) + (0,) * self.pick(0, 0, 0, 0, 3)
        extents += tuple(self.extents) * self.pick(0, 0, 3)
        while True:
            declared = TensorType.of(
                self.dtype, self.some(self.pick(1, 2, 2, 3, 3, 4, 4, 4, 5), *extents)
            )
            shape = declared.substitute(self.extents).static_shape
            if math.prod(shape) <= _MOST_ELEMENTS // 2:
                break
        self.parameters, self.runs = [], {}
        like = wb.constant(0, self.dtype)
        arrays = [self.data(like, *shape).array.copy() for _ in "xz"]
        if nonfinite and arrays[0].size:
            places = self.random.integers(arrays[0].size, size=self.pick(1, 2, arrays[0].size // 3))
            odd = self.pick([np.nan], [np.inf], [-np.inf], [np.nan, np.inf, -np.inf])
            arrays[0].flat[places] = self.random.choice(odd, len(places))
        self.inputs = [self.parameter(array, declared.dims) for array in arrays]
        self.values = list(self.inputs)

    def parameter(self, array, shape):
        x = wb.parameter(f"x{self.seed}_{len(self.parameters)}", array.dtype, shape)
        self.parameters.append(x)
        self.runs[x.call] = [[array]] * 3
        return x

    def given(self, array):
        return self.parameter(array, array.shape) if self.flip() else wb.constant(array)

    def case(self, size, step_names):
        steps = [getattr(self, f"grow_{name}") for name in step_names]
        outputs = [self.inputs[0]]
        for _ in range(_MOST_TRIES):
            x = self.pick(*[outputs[-1]] * 3, self.pick(*self.values))
            values, count = list(self.values), len(self.parameters)
            try:
                y = self.pick(*steps)(x)
                is_kept = self.is_stable(y)
            except _UNSUITABLE:
                is_kept = False
            self.values = [*values, y] if is_kept else values
            if not is_kept:
                del self.parameters[count:]
                continue
            outputs = [*(other for other in outputs if other is not x), y]
            if len(self.values) - len(self.inputs) == size:
                break
        calls = postorder([y.call for y in outputs], lambda call: [x.call for x in call.inputs])
        return Case(
            self.seed,
            wb.Graph(self.parameters, outputs),
            [self.results(x)[0] for x in self.parameters],
            [self.results(y)[0] for y in outputs],
            [self.tolerance(y) for y in outputs],
            {call.op.label for call in calls if self.meets_empty_tensor(call)},
        )

    def meets_empty_tensor(self, call):
        return any(self.results(x)[0].size == 0 for x in (*call.inputs, *call.outputs))

    def results(self, value):
        """The plain result, and the two noisy ones."""
        call = value.call
        if call not in self.runs:
            operands = [self.results(x) for x in call.inputs]
            dtypes = [declared.dtype for declared in call.types]
            plain = evaluate_op(call.op, [runs[0] for runs in operands], dtypes)
            if operands and (
                _is_open_to_choice(call.op, *operands[0])
                or _needs_finite_data(call.op, *(runs[0] for runs in operands))
            ):
                raise ValueError("engines may differ here")
            if not all(map(_is_finite, plain)) and all(_is_finite(runs[0]) for runs in operands):
                raise ValueError("an engine with more headroom may not overflow here")
            for declared, array in zip(call.types, plain, strict=True):
                self.check(call, declared, array)
            self.runs[call] = [plain, *(self.noisy(call, operands, plain, run) for run in (1, 2))]
        return [run[value.index] for run in self.runs[call]]

    def check(self, call, declared, array):
        if array.size > _MOST_ELEMENTS or array.ndim > 6 or not _size(array) <= _LARGEST_VALUE:
            raise ValueError("the result is too large")
        declared, actual = declared.substitute(self.extents), TensorType.of_array(array)
        assert declared.is_compatible(actual), (
            f"seed {self.seed}: {call} is {actual}, not {declared}"
        )
        assert declared.integers in (None, actual.integers), f"seed {self.seed}: {call}'s content"

    def noisy(self, call, operands, plain, run):
        inputs, outputs = [runs[run] for runs in operands], plain
        if call.op.quantizes:  # these round twice, and show only the second
            inputs[0] = self.shaken(inputs[0], run)
        if any(x is not runs[0] for x, runs in zip(inputs, operands, strict=True)):
            outputs = evaluate_op(call.op, inputs, [declared.dtype for declared in call.types])
        family = type(call.op).__module__.rpartition(".")[2]
        if family in _EXACT_FAMILIES or isinstance(call.op, _EXACT_OPS):
            return outputs
        return [self.shaken(y, run) for y in outputs]

    def shaken(self, array, run):
        if not _unit(array):
            return array
        signs = np.random.default_rng(len(self.runs)).choice((-1, 1), array.shape) * (-1) ** run
        wide = array.astype(float)
        noise = signs * _unit(array) * (np.where(np.isfinite(wide), abs(wide), 0) + _size(array))
        return np.asarray(wide + noise).astype(array.dtype)

    def is_stable(self, value):
        plain, *noisy = self.results(value)
        if value.type.dims is None or any(other.shape != plain.shape for other in noisy):
            return False
        allowed = min(0.03, 300 * max(_unit(runs[0][0]) for runs in self.runs.values()))
        allowed *= _size(plain) * value.dtype.is_float
        return all(_distance(other, plain) <= allowed for other in noisy)

    def tolerance(self, value):
        plain, *noisy = self.results(value)
        return 6 * max(_distance(y, plain) for y in noisy) + 2 * _unit(plain) * (_size(plain) + 1)


_STEP_NAMES = [name[5:] for name in dir(_Growth) if name.startswith("grow_")]
_STEP_NAMES.remove("composite")  # it has a kind of its own in checks.py


def _is_open_to_choice(op, x, *noisy):
    """What the noise may miss: a product that wraps or saturates, and a near tie for first."""
    if isinstance(op, ops.Product) and not _unit(x):
        with np.errstate(all="ignore"):
            return _size(np.prod(x.astype(float), op.axes)) >= 2**31
    if isinstance(op, ops.ArgMax | ops.ArgMin) and x.shape[op.axis] > 1 and _distance(x, noisy[0]):
        numbers = np.nan_to_num(x.astype(float), nan=1e9, posinf=1e8, neginf=-1e8)
        ranked = np.sort(numbers * (-1 if isinstance(op, ops.ArgMax) else 1), op.axis)
        return bool(np.any(np.diff(ranked, axis=op.axis).take(0, op.axis) <= _unit(x) * _size(x)))
    return False


def _needs_finite_data(op, x, *others):
    """The ops whose result docs/limits.md leaves open when an operand is NaN or infinite."""
    if isinstance(op, ops.Product) and not _is_finite(x):
        return bool(np.any(np.prod(np.fmin(abs(x.astype(float)), 1), op.axes) < 1e-37))
    if isinstance(op, ops.Power):
        return bool(((x == -np.inf) & (others[0] == 0.5)).any())
    return not all(map(_is_finite, (x, *others))) and (
        isinstance(op, ops.Determinant) or (isinstance(op, ops.Convert) and op.dtype.is_integer)
    )


def _is_finite(array):
    return bool(np.isfinite(array.astype(float)).all())


def _unit(array):
    """The relative error that one op may make."""
    dtype = DType.of(array.dtype)
    if not dtype.is_float:
        return 0
    return float(ml_dtypes.finfo(array.dtype).eps) * (1 if dtype.bits < 32 else 8)


def _size(array):
    """The greatest finite magnitude."""
    sizes = np.abs(array.astype(float))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def _distance(first, second):
    """Infinite unless each NaN and infinity stands in both."""
    a, b = first.astype(float), second.astype(float)
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return math.inf
    return _size(a[finite] - b[finite])
