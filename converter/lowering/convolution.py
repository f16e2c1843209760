"""Convolutions and matrix products, in float, dynamic-range and integer arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...kernels_cl.geometry import Geometry, Pair
from ..errors import InvalidModel, Unsupported
from ..ir import arithmetic, layout, windows
from ..ir.evaluate import evaluate
from ..ir.values import FLOAT, Value
from ..ir.windows import Bounds
from . import quantization
from .op import Op, activation_range, checked_shape
from .registry import REAL, lowers

SAME = 0
Product = Callable[[Value, Value, Bounds], Value]


def window_geometry(
    image: tuple[int, ...], window: Pair, stride: Pair, dilation: Pair, padding: int
) -> Geometry:
    """`image` is (height, width), and `padding` the schema's SAME or VALID."""
    if min(*window, *stride, *dilation) < 1:
        raise InvalidModel("its window, strides and dilations must be positive")
    output, before = [], []
    for size, taps, step, gap in zip(image, window, stride, dilation):
        reach = (taps - 1) * gap + 1
        count = -(-size // step) if padding == SAME else (size - reach + step) // step
        if count < 0:
            raise InvalidModel(f"its window of {reach} is larger than the image, of {size}")
        output.append(count)
        before.append(max(0, (count - 1) * step + reach - size) // 2)
    result = Geometry(window, (output[0], output[1]), stride, dilation, (before[0], before[1]))
    checked_shape([result.span(0) or 1, result.span(1) or 1] if min(output) else [])
    return result


def product(
    op: Op,
    multiply: Product,
    operands: tuple[int, int, int],
    activation: int,
    channel_axis: int = 0,
    image: Value | None = None,
    arrange: Callable[[Value], Value] = lambda result: result,
) -> Value:
    """Applies `multiply`, whose last axis is the output channels, then bias and activation.

    `operands` numbers the image, the weights and the bias. `channel_axis` is that of the weights.
    """
    first, second, third = operands
    image = op[first] if image is None else image
    if op.kind(first) != "quantized":  # quantized weights alone are exact floats
        sums = multiply(image, op.floats(second), None)
        sums = arithmetic.add(sums, _bias(op.floats(third), sums)) if op.has(third) else sums
        return arrange(op.result(sums, activation))
    output, weights = op.operator.outputs[0], quantization.parameters_of(op.tensor(second))
    if weights.scale.size > 1 and weights.axis != channel_axis:
        raise Unsupported("its weights are not quantized along the output channels")
    x, x_bound = quantization.centered(image, op.tensor(first))
    w, w_bound = quantization.centered(op[second], op.tensor(second))
    sums = multiply(x, w, (x_bound, w_bound))
    if op.has(third):
        if op[third].dtype.kind != "i":
            raise Unsupported("its bias is not an integer, though its input is quantized")
        sums = arithmetic.add(sums, _bias(arithmetic.cast(op[third], FLOAT), sums))
    scales = quantization.per_tensor(op.tensor(first))[0] * weights.scale.astype(np.float64)
    steps = arithmetic.mul(
        sums, layout.constant(scales / quantization.per_tensor(output)[0], FLOAT)
    )
    limits = activation_range(activation)
    return arrange(quantization.to_steps(steps, output, op.output_dtype(), *limits))


def _bias(bias: Value, sums: Value) -> Value:
    if bias.size != sums.shape[-1]:
        raise InvalidModel(f"its bias has {bias.size} values for {sums.shape[-1]} channels")
    return layout.reshape(bias, (bias.size,))


def _geometry(op: Op, options: Any) -> tuple[Value, Geometry]:
    image, (_, height, width, _) = op.ranked(0, 4), op.ranked(1, 4).shape
    stride = (options.strideH, options.strideW)
    dilation = (options.dilationHFactor, options.dilationWFactor)
    geometry = window_geometry(image.shape[1:3], (height, width), stride, dilation, options.padding)
    return windows.absorb_padding(image, geometry, quantization.stored_zero(op.tensor(0)))


@lowers("CONV_2D", REAL)
def conv_2d(op: Op) -> Value:
    options = op.options("Conv2D")
    image, geometry = _geometry(op, options)

    def multiply(x: Value, w: Value, bounds: Bounds) -> Value:
        picked = None if bounds else _picked_patches(x, w, geometry)
        return picked or windows.convolve(x, w, geometry, bounds)

    return product(op, multiply, (0, 1, 2), options.fusedActivationFunction, image=image)


def _picked_patches(image: Value, weights: Value, geometry: Geometry) -> Value | None:
    """A convolution whose filters are one-hot, as a copy."""
    outputs, terms = weights.shape[0], math.prod(weights.shape[1:])
    if (
        geometry.taps == 1
        or not weights.size
        or not image.size
        or weights.shape[3] != image.shape[3]
    ):
        return None
    if (known := evaluate(weights)) is None or np.count_nonzero(known[0]) != 1:
        return None
    filters = known.reshape(outputs, terms)
    picks = filters.argmax(1)
    if np.count_nonzero(filters) != outputs or np.any(filters[np.arange(outputs), picks] != 1):
        return None
    pixels = (image.shape[0], *geometry.output)
    patches = layout.reshape(windows.unfold(image, geometry), (*pixels, terms))
    if outputs == terms and picks[1] != 1:  # perhaps channel by channel, as PyTorch orders them
        picks = picks.reshape(image.shape[3], geometry.taps)
    return layout.reshape(layout.take(patches, picks, 3), (*pixels, outputs))


@lowers("DEPTHWISE_CONV_2D", REAL)
def depthwise_conv_2d(op: Op) -> Value:
    options = op.options("DepthwiseConv2D")
    image, geometry = _geometry(op, options)
    if op[1].shape[0] != 1:
        raise InvalidModel(f"its filter has shape {list(op[1].shape)}")

    def multiply(x: Value, w: Value, bounds: Bounds) -> Value:
        return windows.convolve(x, layout.transpose(w, (3, 1, 2, 0)), geometry, bounds)

    return product(op, multiply, (0, 1, 2), options.fusedActivationFunction, 3, image)


@lowers("TRANSPOSE_CONV", REAL, typed_by=2, limits="constant output shape")
def transpose_conv(op: Op) -> Value:
    options = op.options("TransposeConv")
    batch, height, width, channels = checked_shape(op.ints(0, 4))
    if (batch, channels) != (op.ranked(2, 4).shape[0], op.ranked(1, 4).shape[0]):
        raise Unsupported("its output shape contradicts its input or its filter")
    window, stride = (op[1].shape[1], op[1].shape[2]), (options.strideH, options.strideW)
    forward = window_geometry((height, width), window, stride, (1, 1), options.padding)
    return transposed(op, (2, 1, 3), forward, (height, width), options.fusedActivationFunction)


def transposed(
    op: Op, operands: tuple[int, int, int], forward: Geometry, size: Pair, activation: int
) -> Value:
    """The transpose of the convolution `forward`, as an image of this size.

    Each position within a stride is a channel of one ordinary convolution, which then spreads out.
    """
    (down, across), (top, left) = forward.stride, forward.before
    outputs, _, _, inputs = op[operands[1]].shape
    if inputs != op[operands[0]].shape[3]:
        raise InvalidModel(f"a filter {list(op[operands[1]].shape)} does not fit the input")
    taps = (-(-forward.window[0] // down), -(-forward.window[1] // across))
    cells = (-(-(size[0] + top % down) // down), -(-(size[1] + left % across) // across))
    before = (taps[0] - 1 - top // down, taps[1] - 1 - left // across)
    geometry = Geometry(taps, cells, before=before)
    checked_shape([op[operands[0]].shape[0], *cells, down, across, outputs])

    def multiply(x: Value, w: Value, bounds: Bounds) -> Value:
        spare = [(0, n * step - k) for n, step, k in zip(taps, forward.stride, forward.window)]
        raw, zero = windows.unwidened(w) if bounds else (w, 0)
        padded = layout.pad(raw, [(0, 0), *spare, (0, 0)], zero)
        phases = layout.view(
            arithmetic.widen(padded, zero) if bounds else padded,
            (down, across, outputs, *taps, inputs),
            lambda a, b, o, y, x, c: (
                o,
                (taps[0] - 1 - y) * down + a,
                (taps[1] - 1 - x) * across + b,
                c,
            ),
        )
        filters = layout.reshape(phases, (down * across * outputs, *taps, inputs))
        sums = windows.convolve(x, filters, geometry, bounds)
        return layout.reshape(sums, (x.shape[0], *cells, down, across, outputs))

    def spread(result: Value) -> Value:
        shape = (result.shape[0], cells[0] * down, cells[1] * across, outputs)
        image = layout.reshape(layout.move_axis(result, 3, 2), shape)
        return layout.narrow(
            layout.narrow(image, 1, top % down, size[0]), 2, left % across, size[1]
        )

    return product(op, multiply, operands, activation, arrange=spread)


@lowers("FULLY_CONNECTED", REAL, limits="weights in the default order")
def fully_connected(op: Op) -> Value:
    options, (outputs, inputs) = op.options("FullyConnected"), op.ranked(1, 2).shape
    if options.weightsFormat:
        raise Unsupported("its weights are shuffled")
    if inputs == 0:
        raise Unsupported("it has no input channels")
    if op[0].size % inputs or (options.keepNumDims and op[0].shape[-1:] != (inputs,)):
        raise InvalidModel(f"weights {list(op[1].shape)} do not fit the input {list(op[0].shape)}")

    def multiply(x: Value, w: Value, bounds: Bounds) -> Value:
        rows = layout.reshape(x, (x.size // inputs, inputs))
        sums = windows.matmul(rows, layout.transpose(w, (1, 0)), bounds)
        return layout.reshape(sums, (*x.shape[:-1], outputs)) if options.keepNumDims else sums

    return product(op, multiply, (0, 1, 2), options.fusedActivationFunction)


@lowers("BATCH_MATMUL", REAL)
def batch_matmul(op: Op) -> Value:
    options = op.options("BatchMatMul")
    if min(op[0].rank, op[1].rank) < 2:
        raise InvalidModel("its inputs must have rank 2 or more")

    def multiply(x: Value, w: Value, bounds: Bounds) -> Value:
        x = layout.move_axis(x, x.rank - 1, x.rank - 2) if options.adjX else x
        w = layout.move_axis(w, w.rank - 1, w.rank - 2) if options.adjY else w
        return windows.matmul(x, w, bounds)

    return product(op, multiply, (0, 1, 2), 0, op[1].rank - 1 - bool(options.adjY))
