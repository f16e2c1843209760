"""One step of an LSTM, in floats and in TFLite's integer arithmetic.

The gates share their matrix products, whose results are [rows, gates, cells].
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import Unsupported
from ..ir import arithmetic, layout, windows
from ..ir.arithmetic import add, apply, cast, clamp, mul, sub
from ..ir.values import INT, Value
from . import fixed_point, quantization
from .fixed_point import halved, looked_up, rescaled, saturated
from .op import Op

INPUT, FORGET, CANDIDATE, OUTPUT = range(4)
# Where the operator's inputs are. The first four have one for each gate.
_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _NORMS = 1, 5, 12, 20
_PEEPHOLES = {INPUT: 9, FORGET: 10, OUTPUT: 11}
_PROJECTION, _PROJECTION_BIAS, OUTPUT_STATE, CELL_STATE = range(16, 20)

_GATE_SCALE = np.float32(2**-12)
_MOST_EXACT_TERMS = 512  # each below 2^15, in a float


class _Cell:
    def __init__(self, op: Op, options: Any) -> None:
        self.op, self.options = op, options
        self.cells, self.outputs = op.ranked(_RECURRENT_WEIGHTS + OUTPUT, 2).shape
        self.inputs = op.ranked(_WEIGHTS + OUTPUT, 2).shape[1]
        # Without an input gate, a cell takes in as much as it forgets.
        self.gates = range(INPUT if op.has(_WEIGHTS + INPUT) else FORGET, 4)
        self.is_normalized = op.has(_NORMS + FORGET)
        if self.cells == 0 or not (op.has(_PROJECTION) or self.outputs == self.cells):
            raise Unsupported("its outputs do not match its cells")

    def joined(self, first: int, shape: Sequence[int], read: Callable[[int], Value]) -> Value:
        """The gates' operands, one after the other along the first axis."""
        for gate in self.gates:
            self.op.shaped(first + gate, shape)
        return layout.concat([read(first + gate) for gate in self.gates], 0)

    def by_gate(self, sums: Value) -> Value:
        return layout.reshape(sums, (sums.shape[0], len(self.gates), self.cells))

    def of_gate(self, sums: Value, gate: int) -> Value:
        return layout.select(sums, 1, self.gates.index(gate))

    def peephole(self, gate: int) -> int | None:
        """The input that lets this gate see the cell."""
        if gate not in _PEEPHOLES or not self.op.has(_PEEPHOLES[gate]):
            return None
        self.op.shaped(_PEEPHOLES[gate], (self.cells,))
        return _PEEPHOLES[gate]


def _clipped(x: Value, limit: float) -> Value:
    return clamp(x, -limit, limit) if limit > 0 else x


def _product(rows: Value, weights: Value, bounds: windows.Bounds = None) -> Value:
    return windows.matmul(rows, layout.transpose(weights, (1, 0)), bounds)


class FloatCell(_Cell):
    def __init__(self, op: Op, options: Any, activate: Callable[[Value], Value]) -> None:
        super().__init__(op, options)
        self._activate, self._weights = activate, functools.cache(op.weights)
        self._recurrent = self.joined(_RECURRENT_WEIGHTS, (self.cells, self.outputs), op.weights)

    def project(self, rows: Value) -> Value:
        sums = _product(rows, self.joined(_WEIGHTS, (self.cells, self.inputs), self.op.weights))
        if not self.is_normalized:
            sums = add(sums, self.joined(_BIASES, (self.cells,), self.op.floats))
        return self.by_gate(sums)

    def step(self, given: Value, state: tuple[Value, ...]) -> tuple[Value, ...]:
        op, (output, cell) = self.op, state
        sums = add(self.by_gate(_product(output, self._recurrent)), given)
        kept = self._gate(sums, FORGET, cell)
        taken = self._gate(sums, INPUT, cell) if INPUT in self.gates else sub(1, kept)
        cell = add(mul(kept, cell), mul(taken, self._gate(sums, CANDIDATE, cell)))
        cell = _clipped(cell, self.options.cellClip)
        output = mul(self._gate(sums, OUTPUT, cell), self._activate(cell))
        if op.has(_PROJECTION):
            op.shaped(_PROJECTION, (self.outputs, self.cells))
            output = _product(output, self._weights(_PROJECTION))
            if op.has(_PROJECTION_BIAS):
                output = add(output, op.shaped(_PROJECTION_BIAS, (self.outputs,)))
            output = _clipped(output, self.options.projClip)
        return output, cell

    def _gate(self, sums: Value, gate: int, cell: Value) -> Value:
        x = self.of_gate(sums, gate)
        if number := self.peephole(gate):
            x = add(x, mul(cell, self._weights(number)))
        if self.is_normalized:
            x = sub(x, arithmetic.mean(x, [1]))
            x = mul(x, apply("rsqrt", add(arithmetic.mean(mul(x, x), [1]), 1e-8)))
            gain, bias = (self.op.shaped(at + gate, (self.cells,)) for at in (_NORMS, _BIASES))
            x = add(mul(x, gain), bias)
        return self._activate(x) if gate == CANDIDATE else apply("sigmoid", x)


class IntegerCell(_Cell):
    """8-bit inputs and weights, 16-bit gates and cell. Scales multiply in float32, as in TFLite."""

    def __init__(self, op: Op, options: Any) -> None:
        super().__init__(op, options)
        ends = [op[number].dtype for number in (0, OUTPUT_STATE, CELL_STATE)]
        if ends != [np.int8, np.int8, np.int16] or len(op.operator.intermediates) != 5:
            raise Unsupported("its integer form is not that with 8-bit inputs and 16-bit gates")
        if self.is_normalized:
            raise Unsupported("it has integer layer normalisation")
        if op.has(_PEEPHOLES[OUTPUT]) and self.outputs != self.cells:
            raise Unsupported("TFLite's kernel mistakes the length of its peepholes")
        fraction, exponent = math.frexp(self._scale(CELL_STATE))
        self._integer_bits = exponent + 14
        if fraction != 0.5 or not 0 <= self._integer_bits <= 6:
            raise Unsupported("its cell's scale is not a power of two from 2^-15 to 2^-9")
        self._recurrent = self.joined(_RECURRENT_WEIGHTS, (self.cells, self.outputs), self._bytes)
        self._sigmoid, self._tanh = fixed_point.sigmoid_table(), fixed_point.tanh_table(3)
        self._cell_tanh = fixed_point.tanh_table(self._integer_bits)

    def project(self, rows: Value) -> Value:
        weights = self.joined(_WEIGHTS, (self.cells, self.inputs), self._bytes)
        sums = _exact_product(rows, quantization.stored_zero(self.op.tensor(0)), weights)
        sums = add(sums, self.joined(_BIASES, (self.cells,), self.op.integers))
        return saturated(self._in_gate_scale(sums, _WEIGHTS, 0))

    def step(self, given: Value, state: tuple[Value, ...]) -> tuple[Value, ...]:
        zero_point = quantization.stored_zero(self.op.tensor(OUTPUT_STATE))
        sums = _exact_product(state[0], zero_point, self._recurrent)
        sums = saturated(add(self._in_gate_scale(sums, _RECURRENT_WEIGHTS, OUTPUT_STATE), given))
        cell = cast(state[1], INT)
        kept = self._gate(sums, FORGET, cell)
        taken = self._gate(sums, INPUT, cell) if INPUT in self.gates else sub(fixed_point.ONE, kept)
        added = halved(mul(taken, self._gate(sums, CANDIDATE, cell)), 15 + self._integer_bits)
        cell = saturated(add(halved(mul(kept, cell), 15), added))
        cell = _clipped(cell, self._steps(self.options.cellClip, CELL_STATE))
        hidden = mul(self._gate(sums, OUTPUT, cell), looked_up(self._cell_tanh, cell))
        return cast(self._output(hidden, zero_point), np.int8), cast(cell, np.int16)

    def _gate(self, sums: Value, gate: int, cell: Value) -> Value:
        x = self.of_gate(sums, gate)
        if number := self.peephole(gate):
            seen = mul(cell, cast(self.op.integers(number), INT))
            scale = self._scale(CELL_STATE) * self._scale(number) / _GATE_SCALE
            x = saturated(add(x, rescaled(seen, np.array(scale))))
        return looked_up(self._tanh if gate == CANDIDATE else self._sigmoid, x)

    def _output(self, hidden: Value, zero_point: int) -> Value:
        op = self.op
        scale, hidden_zero = quantization.per_tensor(op.operator.intermediates[4])
        hidden = rescaled(hidden, np.array(2.0**-30 / scale, np.float32))
        if not op.has(_PROJECTION):
            return saturated(add(hidden, hidden_zero), 8)
        op.shaped(_PROJECTION, (self.outputs, self.cells))
        # Here TFLite takes the zero point with the opposite sign.
        hidden = cast(saturated(sub(hidden, hidden_zero), 8), np.int8)
        sums = _exact_product(hidden, -hidden_zero, self._bytes(_PROJECTION))
        if op.has(_PROJECTION_BIAS):
            sums = add(sums, op.shaped(_PROJECTION_BIAS, (self.outputs,)))
        ratio = self._scale(_PROJECTION) * np.float32(scale) / self._scale(OUTPUT_STATE)
        output = saturated(add(rescaled(sums, np.array(ratio)), zero_point), 8)
        return _clipped(output, self._steps(self.options.projClip, OUTPUT_STATE))

    def _in_gate_scale(self, sums: Value, first: int, source: int) -> Value:
        scales = [[self._scale(first + gate) * self._scale(source)] for gate in self.gates]
        return rescaled(self.by_gate(sums), np.array(scales) / _GATE_SCALE)

    def _scale(self, number: int) -> np.float32:
        return np.float32(quantization.per_tensor(self.op.tensor(number))[0])

    def _steps(self, clip: float, number: int) -> int:
        largest = np.iinfo(self.op[number].dtype).max
        return int(min(float(np.float32(clip) / self._scale(number)), largest)) if clip > 0 else 0

    def _bytes(self, number: int) -> Value:
        if self.op.tensor(number).type != "INT8":
            raise Unsupported("its weights are not int8, though its input is")
        return quantization.symmetric(self.op[number], self.op.tensor(number))[0]


def _exact_product(rows: Value, zero_point: int, weights: Value) -> Value:
    """As int32, from partial sums that are each short enough to be exact as floats."""
    depth, sums = weights.shape[1], []
    if rows.shape[1] != depth:
        raise Unsupported("its weights do not fit its input")
    for start in range(0, depth, _MOST_EXACT_TERMS):
        x, w = (
            layout.narrow(operand, 1, start, min(_MOST_EXACT_TERMS, depth - start))
            for operand in (rows, weights)
        )
        bounds = (128 + abs(zero_point), 128)
        part = _product(arithmetic.widen(x, zero_point), arithmetic.widen(w, 0), bounds)
        sums.append(cast(part, INT))
    return functools.reduce(add, sums)
