"""Cases of one operator that moves values: layout operators, and those that take indices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..operands import Operand, Shape
from .sketch import Recipe, Sketch, bound, replaced, row

_RARER_TYPES = ["float16", "int64", "bool", "int16"]
_ANY = "float32 float32 int32 int64 int8 uint8 int16 bool"
_SOME = "float32 float32 int32 int64 int8 uint8"
_FEW = "float32 float32 int32 int8"
_RANKS = [4, 1, 3, 5, 2, 6]


def _unpack(s: Sketch, axis: int, shape: Shape | None = None) -> None:
    x = s.input(shape)
    s.nnapi("UNPACK_EX", x, x.shape[axis], axis, to=[x] * x.shape[axis])


def _pack(s: Sketch, axis: int, shape: Shape | None = None) -> None:
    sizes = list(shape or s.shape())
    count = sizes.pop(axis)
    s.nnapi("PACK_EX", *(s.input(sizes) for _ in range(count)), count, axis)


def _stacking() -> Iterator[Recipe]:
    """The rank is that of the packed tensor."""
    for family, build in ("unpack", _unpack), ("pack", _pack):
        for rank in range(1, 7):
            for axis in range(-rank, rank):
                label = f"rank{rank}_axis{axis}".replace("-", "_minus")
                rarer = [_RARER_TYPES[(rank + axis) % 4]] * (axis >= 0)
                for name in ["float32", "int32", "uint8", "int8", *rarer]:
                    # The two ways to write an axis share a shape, and with it their kernels.
                    shape = tuple(np.roll([3, 2, 5, 2, 3, 2][:rank], axis % rank).tolist())
                    sized = shape if axis < 0 or name == "int32" or "8" in name else None
                    yield Recipe(family, f"{label}_{name}", bound(build, axis, sized), name, rank)
                if axis >= 0:
                    ones = replaced([(3, 1, 2)[(i + axis) % 3] for i in range(rank)], axis, 1)
                    yield Recipe(family, f"{label}_size1", bound(build, axis, ones), rank=rank)
        for shape, axis in [
            ((3, 5, 33), 0), ((5, 3, 16), 1), ((7, 9, 4), 2), ((65, 3), 1), ((40, 7), 0),
            ((2, 1, 2, 3, 1, 2, 3), 6), ((2, 2, 1, 2, 3, 1, 2, 2), 4),
        ]:  # fmt: skip
            yield Recipe(family, f"{_text(shape)}_axis{axis}", bound(build, axis, shape))


def _text(numbers: Any) -> str:
    return "x".join(map(str, numbers))


def _transpose(s: Sketch, order: Any = None, shape: Shape | None = None) -> None:
    s.nnapi("TRANSPOSE", s.input(shape), list(order or s.permutation(s.rank)))


def _transposes() -> Iterator[Recipe]:
    for rank in range(1, 5):
        for number, order in enumerate(itertools.permutations(range(rank))):
            for name in "float32", ["int8", "int32", "uint8", *_RARER_TYPES][number % 7]:
                label = f"{''.join(map(str, order))}_{name}"
                yield Recipe("transpose", label, bound(_transpose, order), name, rank)
    yield from row(
        "TRANSPOSE", f"{_ANY} {_SOME} {_FEW}", [5, 6, 5, 7, 6, 8], lambda s, _: _transpose(s)
    )
    for shape, order in ((33, 35), (1, 0)), ((2, 16, 32), (0, 2, 1)), ((17, 3, 18), (2, 1, 0)):
        for name in "float32", "int8":
            yield Recipe(
                "transpose", f"{_text(shape)}_{name}", bound(_transpose, order, shape), name
            )


def factored(s: Sketch, count: int, rank: int) -> list[int]:
    """A random shape of `rank` axes that holds `count` values."""
    sizes = [1] * rank
    for prime in range(2, count + 1):
        while count % prime == 0:
            sizes[s.integer(0, rank - 1)] *= prime
            count //= prime
    return sizes


def _reshape(s: Sketch, rank: int) -> None:
    count = s.choice([60, 72, 90, 210]) if rank and s.rank else 1
    shape: Any = factored(s, count, rank)
    if rank and s.integer(0, 2) == 0:
        shape = list(replaced(shape, s.axis(rank), -1))
    s.nnapi("RESHAPE", s.input(factored(s, count, s.rank)), shape)


def _reshapes() -> Iterator[Recipe]:
    types = itertools.cycle(
        ["float32", "int32", "float32", "int8", "float32", "uint8", *_RARER_TYPES]
    )
    for (old, new), name in zip(itertools.product(range(7), repeat=2), types):
        yield Recipe("reshape", f"rank{old}_to_rank{new}_{name}", bound(_reshape, new), name, old)


def strided_slice(s: Sketch, x: Operand) -> Any:
    """Draws from all five masks, and from both directions."""
    entries: list[tuple[int, int, int, str]] = []  # begin, end, stride, mask
    skipped = range(s.integer(0, len(x.shape)), len(x.shape))[: s.integer(0, 2)]
    for axis, size in enumerate(x.shape):
        first, last = sorted((s.integer(0, size - 1), s.integer(0, size - 1)))
        step, mask = (
            s.integer(1, 2),
            s.choice(["", "", "begin", "end", "begin", "end", "shrink_axis"]),
        )
        if axis in skipped:
            entries += [(0, 0, 1, "ellipsis")] * (axis == skipped[0])
        elif mask == "shrink_axis":
            entries.append((first, first + 1, 1, mask))
        elif s.integer(0, 2):
            entries.append((first - size * s.integer(0, 1), last + s.integer(1, 3), step, mask))
        else:
            entries.append((last, first - 1 - size, -step, mask))
    if len(x.shape) < 5 and s.integer(0, 2) == 0:
        entries.insert(s.integer(0, len(entries)), (0, 0, 1, "new_axis"))
    begin, end, strides, masks = map(list, zip(*entries))
    options = {
        f"{name}_mask": sum(1 << bit for bit, mask in enumerate(masks) if mask == name)
        for name in sorted(set(map(str, masks)) - {""})
    }
    return s.tflite("STRIDED_SLICE", x, begin, end, strides, **options)


def sliced(s: Sketch, x: Operand) -> Any:
    begin = [s.integer(0, size // 2) for size in x.shape]
    sizes = [s.choice([-1, s.integer(1, size - b)]) for size, b in zip(x.shape, begin)]
    return s.tflite("SLICE", x, begin, sizes)


def padded(s: Sketch, x: Operand, operator: str = "PAD") -> Any:
    paddings = [
        [s.integer(0, min(size - 1, 2)), s.integer(0, min(size - 1, 1))] for size in x.shape
    ]
    if operator == "MIRROR_PAD":
        return s.tflite(operator, x, paddings, mode=s.choice(["REFLECT", "SYMMETRIC"]))
    value = [s.constant(s.input(()))] if operator == "PADV2" else []
    return s.tflite(operator, x, paddings, *value)


def _concatenation(s: Sketch, operator: str) -> None:
    shape, axis = s.shape(), s.axis()
    parts = [s.input(replaced(shape, axis, s.integer(1, 4))) for _ in range(s.integer(2, 4))]
    s.tflite(operator, *parts, axis=axis)


def _split(s: Sketch, operator: str) -> None:
    axis, count = s.axis(), s.integer(2, 3)
    x = s.input(replaced(s.shape(), axis, 6))
    inputs = (axis, x) if operator == "SPLIT" else (x, [1, -1, 2][:count], axis)
    s.tflite(operator, *inputs, to=[x] * count, num_splits=count)


def _squeeze(s: Sketch, operator: str) -> None:
    axis = s.axis()
    x = s.input(replaced(replaced(s.shape(), 0, 1), axis, 1))
    s.tflite(operator, x, squeeze_dims=s.choice([[], [axis]]))


def with_ones(s: Sketch, shape: Shape) -> Shape:
    """A shape that broadcasts to `shape`."""
    return tuple(s.choice([size, size, 1]) for size in shape[s.integer(0, len(shape) // 2) :])


def _broadcast_to(s: Sketch, operator: str) -> None:
    shape = s.shape()
    s.tflite(
        operator, s.input(replaced(with_ones(s, shape), -1, s.choice([1, shape[-1]]))), list(shape)
    )


def _depth(s: Sketch, operator: str) -> None:
    block, (batch, height, width, depth) = s.integer(2, 3), (s.integer(1, 3) for _ in range(4))
    spread, deep = (height * block, width * block, depth), (height, width, depth * block**2)
    x = s.input((batch, *(spread if operator == "SPACE_TO_DEPTH" else deep)))
    s.tflite(operator, x, block_size=block)


def _batch(s: Sketch, operator: str) -> None:
    block = [s.integer(2, 3) for _ in range(s.rank - 2)]
    margins = [[s.integer(0, 1), s.integer(0, 1)] for _ in block]
    if operator == "SPACE_TO_BATCH_ND":
        shape = (2, *(size * 3 - sum(margin) for size, margin in zip(block, margins)), 3)
    else:
        shape = (2 * math.prod(block), *s.shape(4)[: len(block)], 3)
    s.tflite(operator, s.input(shape), block, margins)


def _dilate(s: Sketch, operator: str) -> None:
    s.tflite(operator, s.input(), [s.integer(1, 2) for _ in range(s.rank)], s.constant(s.input(())))


def _gather(s: Sketch, operator: str, batched: bool = False) -> None:
    x, axis = s.input(), s.integer(1, s.rank - 1) if batched else s.axis()
    shape = x.shape[: int(batched)] + s.shape(6)[: s.integer(int(batched), 2)]
    indices = s.indices(shape, x.shape[axis], s.choice(["int32", "int64"]))
    if s.integer(0, 1):
        s.constant(indices)
    s.tflite(operator, x, indices, axis=axis, batch_dims=int(batched))


def _coordinates(s: Sketch, shape: Shape, count: int, distinct: bool = False) -> Operand:
    places = np.sort(s.random.choice(math.prod(shape), count, replace=not distinct))
    return s.fed(np.stack(np.unravel_index(places, shape), -1), "int32")


def _gather_nd(s: Sketch, operator: str) -> None:
    x = s.input()
    s.tflite(operator, x, _coordinates(s, x.shape[: s.integer(1, s.rank)], 5))


def _scatter_nd(s: Sketch, operator: str) -> None:
    shape, depth = s.shape(), s.integer(1, s.rank)
    updates = s.input((5, *shape[depth:]), (-9, 9))
    s.tflite(operator, _coordinates(s, shape[:depth], 5), updates, list(shape), to=updates)


def _sparse_to_dense(s: Sketch, operator: str) -> None:
    shape, values = s.shape(), s.input(s.choice([(), (2,), (2,)]))
    indices = _coordinates(s, shape, 2, distinct=True)
    s.tflite(operator, indices, list(shape), values, s.input(()), to=values)


def _dynamic_update_slice(s: Sketch, operator: str) -> None:
    x = s.input()
    update = s.input([s.integer(1, size) for size in x.shape])
    s.tflite(operator, x, update, s.input([s.rank], (-1, 4), "int32"))  # starts are clamped


def _one_hot(s: Sketch, operator: str) -> None:
    indices = s.input(s.shape(), (-1, 4), s.choice(["int32", "int64"]))
    on, off = s.fed(1, s.type), s.fed(0 if s.type == "bool" else 3, s.type)
    s.tflite(operator, indices, 4, on, off, to=on, axis=s.integer(-1, s.rank))


def _reverse_sequence(s: Sketch, operator: str) -> None:
    x, (batch, time) = s.input(), s.permutation(s.rank)[:2]
    lengths = s.input([x.shape[batch]], (1, x.shape[time]), "int32")
    s.tflite(operator, x, lengths, seq_dim=time, batch_dim=batch)


def _matrix_set_diag(s: Sketch, operator: str) -> None:
    x = s.input()
    s.tflite(operator, x, s.input((*x.shape[:-2], min(x.shape[-2:]))))


def _segments(s: Sketch, operator: str) -> None:
    x = s.input(replaced(s.shape(), 0, 6), (-3, 3), step=1 / 4)
    if operator == "SEGMENT_SUM":
        s.tflite(operator, x, [0, 0, 1, 1, 1, 2])
    else:
        s.tflite(operator, x, s.input([6], (-1, 3), "int32"), 4)


def _range(s: Sketch, operator: str) -> None:
    start, delta = s.integer(-5, 5), s.choice([-3, 2] if "int" in s.type else [-1.5, 0.25])
    bounds = (
        s.constant(s.fed(x, s.type)) for x in (start, start + 7 * delta + np.sign(delta), delta)
    )
    s.tflite(operator, *bounds)


def _shape_arithmetic(s: Sketch, operator: str) -> None:
    """Flattens all but the first axis, as exporters write it."""
    x = s.input()
    shape = s.tflite(operator, x, to="int32", out_type="INT32")
    first = s.tflite("STRIDED_SLICE", shape, [0], [1], [1], shrink_axis_mask=1)
    rest = s.tflite("FLOOR_DIV", s.tflite("REDUCE_PROD", shape, [0]), first)
    s.tflite("RESHAPE", x, s.tflite("PACK", rest, first, values_count=2))


def _broadcast_args(s: Sketch, operator: str) -> None:
    shape = s.shape()
    both = s.tflite(operator, list(replaced(shape, -1, 1)), [shape[-1]], to="int32")
    s.tflite("BROADCAST_TO", s.input(shape[-1:]), both)


def _bitcast(s: Sketch, target: str, trailing: Shape = ()) -> None:
    s.tflite("BITCAST", s.input(s.shape() + trailing), to=target)


def _empty(s: Sketch, operator: str) -> None:
    empty, full = s.input((2, 0, 3)), s.input((2, 2, 3))
    inputs, options = {
        "ADD": ((empty, s.input([3])), {}),
        "CONCATENATION": ((empty, full, empty), {"axis": 1}),
        "GATHER": ((full, s.input([0], type="int32")), {"axis": 1}),
        "PAD": ((empty, [[0, 0], [1, 1], [0, 1]]), {}),
        "RESHAPE": ((empty, [0, 6]), {}),
        "SLICE": ((full, [0, 1, 0], [2, 0, 3]), {}),
        "SUM": ((empty, [1]), {}),
        "TILE": ((full, [1, 0, 2]), {}),
        "TRANSPOSE": ((empty, [2, 0, 1]), {}),
    }[operator]
    s.tflite(operator, *inputs, **options)


def recipes() -> Iterator[Recipe]:
    yield from _stacking()
    yield from _transposes()
    yield from _reshapes()
    yield from row(
        "STRIDED_SLICE", f"{_ANY} {_ANY}", _RANKS, lambda s, _: strided_slice(s, s.input())
    )
    yield from row("SLICE", _ANY, _RANKS, lambda s, _: sliced(s, s.input()))
    yield from row(
        "PAD PADV2 MIRROR_PAD", f"{_SOME} int16", _RANKS, lambda s, op: padded(s, s.input(), op)
    )
    yield from row("CONCATENATION", _ANY, _RANKS, _concatenation)
    yield from row("SPLIT SPLIT_V", _SOME, _RANKS, _split)
    yield from row("SQUEEZE", _FEW, _RANKS, _squeeze)
    yield from row(
        "EXPAND_DIMS", _FEW, [0, 3, 5, 1], lambda s, op: s.tflite(op, s.input(), s.axis(s.rank + 1))
    )
    yield from row("REVERSE_V2", _ANY, _RANKS, lambda s, op: s.tflite(op, s.input(), [s.axis()]))
    yield from row(
        "TILE",
        _SOME,
        _RANKS,
        lambda s, op: s.tflite(op, s.input(), [s.integer(1, 2) for _ in range(s.rank - 1)] + [2]),
    )
    yield from row("BROADCAST_TO", _SOME, _RANKS, _broadcast_to)
    yield from row("SPACE_TO_DEPTH DEPTH_TO_SPACE", _FEW, [4], _depth)
    yield from row("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", _FEW, [4, 3], _batch)
    yield from row("DILATE", _FEW, [4, 1, 3, 2], _dilate)
    yield from row("GATHER", _ANY, _RANKS, _gather)
    yield from row("GATHER", _FEW, [2, 4, 3], lambda s, op: _gather(s, op, batched=True), "batched")
    yield from row("GATHER_ND", _SOME, _RANKS, _gather_nd)
    yield from row("SCATTER_ND", "float32 float32 int32 int64", [1, 3, 2, 4], _scatter_nd)
    yield from row(
        "SPARSE_TO_DENSE", "float32 int32 int64 plain_int8", [2, 1, 4, 3], _sparse_to_dense
    )
    yield from row("DYNAMIC_UPDATE_SLICE", f"{_FEW} bool", _RANKS, _dynamic_update_slice)
    yield from row("ONE_HOT", "float32 int32 int64 bool", [2, 1, 0, 3], _one_hot)
    yield from row("REVERSE_SEQUENCE", "float32 int32 int64 uint8", [3, 2, 4], _reverse_sequence)
    yield from row(
        "MATRIX_DIAG", "float32 int32 plain_int8", [1, 3, 2], lambda s, op: s.tflite(op, s.input())
    )
    yield from row("MATRIX_SET_DIAG", "float32 int32 int8", [2, 4, 3], _matrix_set_diag)
    segments = "SEGMENT_SUM " + " ".join(
        f"UNSORTED_SEGMENT_{n}" for n in ("SUM", "PROD", "MAX", "MIN")
    )
    yield from row(segments, "float32 float32 int32", [1, 3, 2], _segments)
    yield from row(
        "FILL",
        "float32 int32 int64 bool",
        _RANKS,
        lambda s, op: s.tflite(op, list(s.shape()), s.input(()), to=s.type),
    )
    yield from row(
        "ZEROS_LIKE", "float32 int32 int64", _RANKS, lambda s, op: s.tflite(op, s.input())
    )
    yield from row("RANGE", "float32 int32 int64", [1], _range)
    yield from row(
        "RANK", "float32 int32", [3, 0], lambda s, op: s.tflite(op, s.input(), to="int32")
    )
    yield from row(
        "SHAPE",
        "float32 bool",
        [3, 6],
        lambda s, op: s.tflite(op, s.input(), to="int64", out_type="INT64"),
    )
    yield from row("SHAPE", "float32 int8", [4, 2], _shape_arithmetic, "folded")
    yield from row("BROADCAST_ARGS", "float32 int32", [3, 2], _broadcast_args)
    yield Recipe("bitcast", "float32_to_int32", bound(_bitcast, "int32"), "float32", 3)
    yield Recipe("bitcast", "int32_to_uint8", bound(_bitcast, "plain_uint8"), "int32", 2)
    yield Recipe("bitcast", "int16_to_uint32", bound(_bitcast, "uint32", (2,)), "plain_int16", 1)
    emptied = "ADD CONCATENATION GATHER PAD RESHAPE SLICE SUM TILE TRANSPOSE"
    yield from row(emptied, "float32", [3], _empty, "empty")
