"""Fourier transforms, as matrix products, and the mel filter bank."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench import ops
from workbench.formats.onnx.registry import fixed, number, reads
from workbench.formats.onnx.types import dtype_of
from workbench.ir import Value, constant, require
from workbench.ir.types import normalize_axis
from workbench.ops.operands import counting, padded_axes, permuted, reshaped

_LONGEST = 2**22  # the factors of a transform are computed as it is read
_LONGEST_DIRECT = 512  # a longer transform is split into two shorter ones
_LONGEST_PRIME = 1024  # up to here, a length that does not split is still one matrix


def _turns(rows: int, columns: int, length: int, sign: int) -> np.ndarray:
    """exp(sign * 2 pi i * row * column / length), exact at the quarter turns."""
    steps = np.outer(np.arange(rows), np.arange(columns)) % length
    roots = np.exp(sign * 2j * np.pi * steps / length)
    return np.where(4 * steps % length == 0, roots.round(), roots)


def _as_real(factors: np.ndarray) -> np.ndarray:
    """Complex factors as 2 x 2 matrices on two last axes, for (real, imaginary) row vectors."""
    rows = [[factors.real, factors.imag], [-factors.imag, factors.real]]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))


def _transform(x: Value, sign: int) -> Value:
    """Of (..., length, 1 or 2), without scaling; the result is complex."""
    outer, (length, parts) = x.shape[:-2], fixed(x.shape[-2:])
    low = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if length > _LONGEST_PRIME and low == 1:
        return _as_convolution(x, length, sign)
    if length <= _LONGEST_DIRECT or low == 1:
        matrix = _as_real(_turns(length, length, length, sign))[:, :, :parts].swapaxes(1, 2)
        product = reshaped(x, (*outer, length * parts)) @ matrix.reshape(length * parts, -1)
        return reshaped(product, (*outer, length, 2))
    # Cooley and Tukey: transform the columns of a matrix, twiddle, and transform its rows.
    high, swap = length // low, (*range(len(outer)), -2, -3, -1)
    columns = _transform(ops.transpose(reshaped(x, (*outer, high, low, parts)), swap), sign)
    twiddled = _times(columns, _turns(low, high, length, sign))
    rows = _transform(ops.transpose(twiddled, swap), sign)
    return reshaped(ops.transpose(rows, swap), (*outer, length, 2))


def _as_convolution(x: Value, length: int, sign: int) -> Value:
    """Bluestein's transform: between two chirps it is a convolution, whose length we can choose."""
    chirp = np.exp(sign * 1j * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    size = 2 ** (2 * length - 2).bit_length()
    taps = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = _transform(_resized(_times(x, chirp), size), -1)
    convolved = _transform(_times(spectrum, np.fft.fft(taps) / size), 1)
    return _times(convolved[..., :length, :], chirp)


def _times(x: Value, factors: np.ndarray) -> Value:
    """Real or complex x, with its parts on the last axis, times complex numbers."""
    (parts,) = fixed(x.shape[-1:])
    return ops.sum(x[..., None] * _as_real(factors)[..., :parts, :], -2)


def _check_length(length: int) -> None:
    require(0 < length <= _LONGEST, f"its length {length} is not from 1 to the limit, {_LONGEST:,}")


def _resized(x: Value, length: int) -> Value:
    return padded_axes(x, {x.rank - 2: (0, length - x.shape[-2])})


@reads("DFT", whole=True)
def read_dft(
    x: Value, dft_length: Value | None = None, axis: Any = -2, *, inverse: int, onesided: int
) -> Value:
    order = list(range(x.rank))
    order.insert(x.rank - 2, order.pop(normalize_axis(number(axis), x.rank)))
    signal = permuted(ops.widened(x), order)
    if dft_length is None:
        (given,) = fixed(signal.shape[-2:-1])
        length = 2 * (given - 1) if inverse and onesided else given
    else:
        length = number(dft_length)
    _check_length(length)
    bins = length // 2 + 1
    if inverse and onesided:  # the missing half mirrors this one, so each bin there counts twice
        copies = np.where(2 * np.arange(bins) % length == 0, 1, 2)[:, None]
        result = _transform(_resized(_resized(signal, bins) * copies, length), 1)[..., :1]
    else:
        result = _transform(_resized(signal, length), 1 if inverse else -1)
        result = result[..., :bins, :] if onesided else result
    result = result / length if inverse else result
    return ops.convert(permuted(result, np.argsort(order).tolist()), x.dtype)


@reads("STFT", whole=True)
def read_stft(
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int,
) -> Value:
    signal = signal[..., None] if signal.rank == 2 else signal
    if frame_length is None:
        (length,) = fixed(signal.shape[1:2] if window is None else window.shape)
    else:
        length = number(frame_length)
    _check_length(length)
    step = number(frame_step)
    starts = counting((signal.shape[1] - length) // step + 1, signal)[:, None] * step
    frames = ops.gather(signal, starts + np.arange(length), 1)
    weighted = frames if window is None else frames * window[:, None]
    return read_dft(weighted, inverse=0, onesided=onesided)


@reads("MelWeightMatrix", whole=True)
def read_mel_weight_matrix(*inputs: Value, output_datatype: int) -> Value:
    bands, length, rate, lowest, highest = map(number, inputs)
    low, high = (2595 * math.log10(1 + hertz / 700) for hertz in (lowest, highest))
    mels = low + np.arange(bands + 2) * (high - low) / (bands + 2)
    edges = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    rising = (bins - left) / np.maximum(peak - left, 1)
    falling = (right - bins) / np.maximum(right - peak, 1)
    weights = np.where(bins == peak, 1, np.where(bins < peak, rising, falling))
    return ops.identity(constant(np.maximum(weights, 0), dtype_of(output_datatype)))
