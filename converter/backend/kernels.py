"""Writes the kernel of each launch, and shares one kernel among launches that are alike."""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...kernels_cl.expressions import type_name
from ...kernels_cl.family import Body
from ...kernels_cl.grid import Grid, Rows, Shares, TileEach
from ...kernels_cl.source import Source
from .access import Access, Places
from .maps import MapWriter
from .pipelines import Group
from .pointers import Pointer, Pointers
from .steps import Step
from .storage import Scratch

_FLOAT = r"-?\d\.\d+e[-+]\d+f"
_FLOATS = re.compile(f"({_FLOAT})")
# Not the sizes of arrays and vectors, which must stay constant expressions.
_NUMBERS = re.compile(rf"({_FLOAT}|(?<=[-+*<=] )\d+\b(?!\.)|(?<=[( ])\d+(?=\)|, \d+\)))")


@dataclass(eq=False)
class Launch:
    group: Group
    body: str
    pointers: dict[Pointer, str]
    items: int
    is_load_time: bool
    numbers: list[int] = field(default_factory=list)  # arguments that replace literals


def write_launch(group: Group, places: Places) -> Launch:
    source = Source()
    pointers = Pointers(source)
    schedule = group.steps[0].schedule
    if group.is_pipeline:
        _write_pipeline(group, places, pointers, source)
        items = len(group.first[0])
    else:
        grid = Shares(source) if schedule.serial else TileEach(source, schedule.team)
        for step in group.steps:
            _write_step(step, places, pointers, grid)
        items = grid.items
    return Launch(group, source.text(), pointers.names, items, group.steps[0].result.is_static)


def _write_step(step: Step, places: Places, pointers: Pointers, grid: Grid) -> None:
    access = Access(grid.source, pointers, places, step.result, step.call)
    if step.call:
        Body(grid, access).render(step.call.family)
    else:
        MapWriter(step, places, access, grid).write()


def _write_pipeline(group: Group, places: Places, pointers: Pointers, source: Source) -> None:
    write, chunks = source.statement, len(group.first[0])
    scratches = {}
    for number, step in enumerate(group.steps):
        if isinstance(scratch := places[step.result].buffer, Scratch):
            scratches[number] = scratch
            array = f"{scratch.name}[{scratch.rows * scratch.row_size}]"
            write(f"{type_name(step.result.dtype)} {array} __attribute__((aligned(64)));")
    write(f"const index_t opening = SHARE({chunks}, 0), closing = SHARE({chunks}, 1);")
    write("ROLLED for (index_t chunk = opening; chunk < closing; chunk++) {")
    for number, step in enumerate(group.steps):
        begin = f"NAME_first{number}[chunk]"
        if number in scratches and scratches[number].is_ring:
            begin = f"chunk == opening ? {begin} : index_max({begin}, NAME_end{number}[chunk - 1])"
        elif number in scratches:
            write(f"const index_t {scratches[number].name}_row = {begin};")
        write("{")
        write(f"const index_t begin = {begin}, end = NAME_end{number}[chunk];")
        _write_step(step, places, pointers, Rows(source))
        write("}")
    write("}")


def share_kernels(launches: Sequence[Launch]) -> None:
    """Turns the literals in which like launches differ into arguments.

    Building a kernel takes far longer than any load-time stage runs, so those share sizes too.
    """
    alike: dict[tuple[object, ...], list[tuple[Launch, list[str]]]] = defaultdict(list)
    for launch in launches:
        calls = any(step.call for step in launch.group.steps)
        pieces = (_NUMBERS if launch.is_load_time and not calls else _FLOATS).split(launch.body)
        shape = tuple(piece.endswith("f") if n % 2 else piece for n, piece in enumerate(pieces))
        alike[shape].append((launch, pieces))
    for members in alike.values():
        columns = list(zip(*(pieces for _, pieces in members)))
        varying = list(dict.fromkeys(column for column in columns if len(set(column)) > 1))
        if not varying or len(varying) + 2 * len(members[0][0].pointers) > 120:
            continue
        names = {
            column: f"as_float(n{number})" if column[0].endswith("f") else f"(index_t)n{number}"
            for number, column in enumerate(varying)
        }
        body = "".join(names.get(column, column[0]) for column in columns)
        for member, (launch, _) in enumerate(members):
            launch.body = body
            launch.numbers = [_bits(column[member]) for column in varying]


def _bits(literal: str) -> int:
    if literal.endswith("f"):
        return int.from_bytes(struct.pack("<f", float(literal[:-1])), "little")
    return int(literal)


def kernel_text(launch: Launch) -> tuple[str, list[int], list[int]]:
    """The source, with NAME for its name, then the memories and the numbers that it takes."""
    schedule = launch.group.steps[0].schedule
    memories: dict[tuple[int, bool], str] = {}
    lines = [f"typedef {'long' if schedule.serial else 'int'} index_t;"]
    offsets: list[int] = []
    for pointer, name in launch.pointers.items():
        key = (pointer.buffer.memory, pointer.is_written)
        if pointer.buffer.image_width:
            memories[key] = f"{'write' if pointer.is_written else 'read'}_only image2d_t {name}"
            continue
        space = "global" if pointer.is_written else "global const"
        base = memories.setdefault(key, f"{space} uchar *restrict m{len(memories)}").split()[-1]
        kind = f"{space} {pointer.element} *"
        lines.append(f"{kind}{name} = ({kind})({base} + at{len(offsets)});")
        offsets.append(pointer.buffer.offset + pointer.offset)
    declared = [*memories.values(), *(f"uint at{n}" for n in range(len(offsets)))]
    declared += [f"uint n{n}" for n in range(len(launch.numbers))]
    parameters = ", ".join(declared)
    body = "".join(f"  {line}\n" for line in lines) + launch.body
    size = 1 if schedule.serial else schedule.team if schedule.team > 1 else 0
    attribute = f"__attribute__((reqd_work_group_size({size}, 1, 1)))\n" if size else ""
    text = _tables(launch.group)
    if schedule.serial:
        text += f"APART void NAME_share({parameters}, uint item, uint items) {{\n{body}\n}}\n"
        arguments = ", ".join(declaration.split()[-1] for declaration in declared)
        body = f"  NAME_share({arguments}, get_global_id(0), get_global_size(0));"
    text += f"{attribute}kernel void NAME({parameters}) {{\n{body}\n}}\n"
    return text, [memory for memory, _ in memories], offsets + launch.numbers


def _tables(group: Group) -> str:
    """For each step of a pipeline, the rows that each chunk needs."""
    return "".join(
        f"constant int NAME_{name}{number}[] = {{{','.join(map(str, rows))}}};\n"
        for name, table in (("first", group.first), ("end", group.end))
        for number, rows in enumerate(table)
    )
