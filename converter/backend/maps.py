"""Writes the loops of a step that has no kernel family: a copy or an elementwise expression.

The loops are reshaped until the addresses are simple. They are cut where a padding or a join
changes sides, split where an index is divided, and merged where everything is contiguous.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...kernels_cl.expressions import Expression, joined, lane_index, widest_lanes
from ...kernels_cl.grid import Axis, Grid, Rows
from ...kernels_cl.index import Index, flatten, variable
from ..ir.values import Concat
from .access import Access, Places, trace
from .fusion import LONGEST_INTERLEAVE
from .steps import Step
from .storage import Buffer

_MOST_PIECES = 16
_SMALL_PIECE = 256  # elements; smaller ones are not worth the code


@dataclass(frozen=True)
class Loop:
    name: str
    extent: int

    @property
    def index(self) -> Index:
        return variable(self.name, 0, self.extent - 1)


@dataclass(frozen=True)
class Piece:
    """A box of the result: nested loops, and the flat position in terms of them."""

    loops: tuple[Loop, ...]
    position: Index

    @property
    def size(self) -> int:
        size = 1
        for loop in self.loops:
            size *= loop.extent
        return size

    def replaced(self, old: Loop, new: Sequence[Loop], index: Index | int) -> Piece:
        at = self.loops.index(old)
        loops = (*self.loops[:at], *(x for x in new if x.extent > 1), *self.loops[at + 1 :])
        return Piece(loops, self.position.substitute({old.name: index}))


@dataclass(frozen=True)
class Addresses:
    store: Index
    loads: list[Index]
    tests: list[Index]

    @property
    def all(self) -> list[Index]:
        return [self.store, *self.loads, *self.tests]


class MapWriter:
    def __init__(self, step: Step, places: Places, access: Access, grid: Grid) -> None:
        self._step, self._places, self._access, self._grid = step, places, access, grid
        self._names = (f"#{number}" for number in itertools.count())
        self._row = Loop("#row", step.rows if isinstance(grid, Rows) else 1)
        self._spare_pieces = 0 if step.result.is_static else _MOST_PIECES

    def write(self) -> None:
        for box in self._boxes():
            for piece, addresses in self._simplified(box):
                self._write_piece(*self._merged(piece, addresses))

    def _loop(self, extent: int) -> Loop:
        return Loop(next(self._names), extent)

    def _boxes(self) -> Iterator[Piece]:
        result = self._step.result
        if isinstance(result, Concat) and self._step.spans:
            for start, length in self._step.spans:
                loops = [
                    self._loop(length if a == result.axis else n)
                    for a, n in enumerate(result.shape)
                ]
                at = [loop.index + start * (a == result.axis) for a, loop in enumerate(loops)]
                yield Piece(tuple(x for x in loops if x.extent > 1), flatten(at, result.shape))
            return
        shape = result.shape[self._step.row_axes :] if self._row.extent > 1 else result.shape
        loops = [self._loop(size) for size in shape if size > 1]
        position = flatten([x.index for x in loops], [x.extent for x in loops])
        yield Piece(tuple(loops), self._row.index * self._step.row_size + position)

    def _addresses(self, piece: Piece) -> Addresses:
        result = self._step.result
        touched = trace(self._places, result, None, result, piece.position)
        loads = [self._places[value].address(position) for value, position in touched.loads]
        store = self._places[result].address(piece.position)
        return Addresses(store, loads, touched.tests + touched.counters)

    def _simplified(self, piece: Piece) -> Iterator[tuple[Piece, Addresses]]:
        addresses = self._addresses(piece)
        for loop in piece.loops:
            if divisor := _divisor_of(loop, addresses):
                outer, inner = self._loop(loop.extent // divisor), self._loop(divisor)
                index = outer.index * divisor + inner.index
                yield from self._simplified(piece.replaced(loop, [outer, inner], index))
                return
            is_unrolled = loop is piece.loops[-1] and loop.extent <= LONGEST_INTERLEAVE
            cut = _cut_of(loop, addresses)
            if cut and not is_unrolled and self._spare_pieces and piece.size >= _SMALL_PIECE:
                self._spare_pieces -= 1
                for start, end in ((0, cut), (cut, loop.extent)):
                    part = self._loop(end - start)
                    yield from self._simplified(piece.replaced(loop, [part], part.index + start))
                return
        yield piece, addresses

    def _merged(self, piece: Piece, addresses: Addresses) -> tuple[Piece, Addresses]:
        """Orders the loops as the result lies in memory, and joins neighbours where it can."""
        loops = list(piece.loops)
        strides = [addresses.store.step(loop.name) for loop in loops]
        if all(strides):
            loops.sort(key=lambda loop: -abs(addresses.store.step(loop.name) or 0))
        piece = Piece(tuple(loops), piece.position)
        for outer, inner in reversed(list(itertools.pairwise(loops))):
            steps = [(at.step(outer.name), at.step(inner.name)) for at in addresses.all]
            if all(b is not None and a == b * inner.extent for a, b in steps):
                both = self._loop(outer.extent * inner.extent)
                piece = piece.replaced(outer, [both], both.index // inner.extent)
                piece = piece.replaced(inner, [], both.index % inner.extent)
                return self._merged(piece, self._addresses(piece))
        return piece, addresses

    def _write_piece(self, piece: Piece, addresses: Addresses) -> None:
        result, lanes = self._step.result, self._step.schedule.lanes
        buffer = self._places[result].buffer
        if isinstance(buffer, Buffer) and buffer.image_width:
            self._write_vectors(piece, 4)
        elif not piece.loops or lanes == 1 or result.dtype.itemsize > 8:
            self._write_vectors(piece, 1)
        elif across := self._loop_to_turn(piece, addresses):
            self._write_turned(piece, across, addresses.store.step(across.name))
        else:
            only_moves = all(value.dtype.itemsize <= 2 for value in self._step.computed)
            self._write_vectors(
                piece, widest_lanes(piece.loops[-1].extent, lanes * (1 + only_moves))
            )

    def _loop_to_turn(self, piece: Piece, addresses: Addresses) -> Loop | None:
        """An outer loop that suits the loads, if the innermost one suits only the store."""
        *outer, last = piece.loops

        def awkward(loop: Loop) -> int:
            tests = sum(loop.name in test.names for test in addresses.tests)
            return tests + sum(at.step(loop.name) not in (-1, 0, 1) for at in addresses.loads)

        long_enough = [loop for loop in outer if loop.extent >= self._step.schedule.lanes]
        best = min(reversed(long_enough), key=awkward, default=None)
        if best is None or addresses.store.step(last.name) != 1:
            return None
        return best if awkward(best) < awkward(last) + (last.extent < 4) else None

    def _starts(self, piece: Piece, tiles: dict[Loop, int]) -> Iterator[dict[str, Index]]:
        axes = [Axis(self._row.extent, per_row=1)]
        axes += [Axis(loop.extent, tiles.get(loop, 1)) for loop in piece.loops]
        for found in self._grid.tiles(*axes):
            yield {loop.name: tile.start for loop, tile in zip((self._row, *piece.loops), found)}

    def _write_vectors(self, piece: Piece, lanes: int) -> None:
        along = piece.loops[-1:]
        for at in self._starts(piece, dict.fromkeys(along, lanes)):
            for loop in along:
                at[loop.name] += lane_index(lanes)
            position = piece.position.substitute(at)
            self._access.write(position, self._access.compute(self._step.result, position))

    def _write_turned(self, piece: Piece, across: Loop, store_step: int | None) -> None:
        """Computes a tile in vectors along one loop, and stores it in vectors along the last."""
        lanes, last = self._step.schedule.lanes, piece.loops[-1]
        count = (
            last.extent if last.extent <= LONGEST_INTERLEAVE else widest_lanes(last.extent, lanes)
        )
        dtype = self._step.result.dtype
        for at in self._starts(piece, {across: lanes, last: count}):

            def position(row: Index | int, column: Index | int, at: dict[str, Index] = at) -> Index:
                moved = {across.name: at[across.name] + row, last.name: at[last.name] + column}
                return piece.position.substitute({**at, **moved})

            columns = [
                self._access.compute(self._step.result, position(lane_index(lanes), column))
                for column in range(count)
            ]
            cells = [column.lane(row) for row in range(lanes) for column in columns]
            if store_step == count:  # the rows follow on, so vectors can span them
                for start in range(0, len(cells), lanes):
                    vector = joined(cells[start : start + lanes], dtype)
                    self._access.write(position(0, 0), vector, beyond=start + lane_index(lanes))
                continue
            for row in range(lanes):
                for start, width in _vector_runs(count):
                    run: Expression = joined(cells[row * count + start :][:width], dtype)
                    self._access.write(position(row, start + lane_index(width)), run)


def _vector_runs(count: int) -> Iterator[tuple[int, int]]:
    start = 0
    while start < count:
        width = widest_lanes(count - start, 16)
        yield start, width
        start += width


def _divisor_of(loop: Loop, addresses: Addresses) -> int | None:
    """A factor of the loop by which some address divides it."""
    for address in addresses.all:
        for atom in address.atoms():
            if atom.kind in ("div", "mod") and atom.inner is not None:
                divisor, step = atom.operands[0], atom.inner.step(loop.name)
                if step and divisor % step == 0:
                    divisor //= abs(step)
                    if 1 < divisor < loop.extent and loop.extent % divisor == 0:
                        return divisor
    return None


def _cut_of(loop: Loop, addresses: Addresses) -> int | None:
    """A turn of the loop at which a test, a clamp or a reflection changes sides."""
    tests = list(addresses.tests)
    for address in addresses.all:
        for atom in address.atoms():
            if atom.inner is not None and atom.kind == "abs":
                tests.append(atom.inner)
            elif atom.inner is not None and atom.kind == "clamp":
                tests += [atom.inner - atom.operands[0], atom.operands[1] - atom.inner]
    for test in tests:
        if (
            test.names == {loop.name}
            and (step := test.step(loop.name))
            and test.low < 0 <= test.high
        ):
            return -(test.constant // step) if step > 0 else test.constant // -step + 1
    return None
