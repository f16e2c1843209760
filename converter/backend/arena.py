"""Places buffers in one arena, so that those never live together share their bytes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

from .storage import Buffer, aligned

Lifetime = tuple[int, int]  # the first and the last stage that touch a buffer
_BLOCK = 32  # stages; buffers are indexed by the blocks that they span, to find neighbours quickly


def place(lifetimes: Mapping[Buffer, Lifetime]) -> int:
    """Sets each buffer's offset, and returns the size of the arena."""
    by_size = sorted(lifetimes, key=lambda buffer: -buffer.size)
    by_area = sorted(by_size, key=lambda b: -b.size * (lifetimes[b][1] - lifetimes[b][0] + 1))
    attempts = [_first_fit(order, lifetimes) for order in (by_size, by_area, list(lifetimes))]
    size, offsets = min(attempts, key=lambda attempt: attempt[0])
    for buffer, offset in offsets.items():
        buffer.offset = offset
    return size


def bytes_in_use(lifetimes: Mapping[Buffer, Lifetime], stages: int) -> Iterator[int]:
    changes = [0] * (stages + 1)
    for buffer, (first, last) in lifetimes.items():
        changes[first] += buffer.size
        changes[last + 1] -= buffer.size
    total = 0
    for change in changes[:-1]:
        total += change
        yield total


def _first_fit(
    order: list[Buffer], lifetimes: Mapping[Buffer, Lifetime]
) -> tuple[int, dict[Buffer, int]]:
    offsets: dict[Buffer, int] = {}
    placed: dict[int, list[Buffer]] = defaultdict(list)
    for buffer in order:
        first, last = lifetimes[buffer]
        blocks = range(first // _BLOCK, last // _BLOCK + 1)
        taken = {
            (offsets[other], aligned(other.size))
            for block in blocks
            for other in placed[block]
            if lifetimes[other][0] <= last and first <= lifetimes[other][1]
        }
        offset = 0
        for start, size in sorted(taken):
            if offset + buffer.size <= start:
                break
            offset = max(offset, start + size)
        offsets[buffer] = offset
        for block in blocks:
            placed[block].append(buffer)
    return max((offsets[b] + aligned(b.size) for b in order), default=0), offsets
