"""Measures the most arithmetic and the most memory traffic that a device gives."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np
import pyopencl

from ..delegate.devices import DeviceInfo

_CHAINS = 12  # as in peaks.cl
_ROUNDS = 1024
_COPY_BYTES = 64 << 20  # beyond the caches
_REPEATS = 6


@dataclass(frozen=True)
class Peaks:
    gflops: float  # float32
    gigabytes_per_second: float  # read and written


def measure_peaks(
    info: DeviceInfo, device: pyopencl.Device, copy_bytes: int = _COPY_BYTES
) -> Peaks:
    is_cpu = info.target == "cpu"
    lanes = max(info.vector_width, 4) if is_cpu else 4
    size = min(copy_bytes, info.largest_allocation // 2)
    context = pyopencl.Context([device])
    profiling = pyopencl.command_queue_properties.PROFILING_ENABLE
    queue = pyopencl.CommandQueue(context, properties=profiling)
    source = resources.files(__package__).joinpath("peaks.cl").read_text()
    definitions = [f"-DVECTOR=float{lanes}", f"-DROUNDS={_ROUNDS}", "-w"]
    program = pyopencl.Program(context, source).build(definitions)
    first, second = (pyopencl.Buffer(context, pyopencl.mem_flags.READ_WRITE, size) for _ in "ab")
    pyopencl.enqueue_copy(queue, first, np.ones(size, np.uint8))

    def best_seconds(name: str, items: int, group: tuple[int] | None, *arguments: Any) -> float:
        kernel = pyopencl.Kernel(program, name)
        kernel.set_args(*arguments)
        launch = pyopencl.enqueue_nd_range_kernel
        events = [launch(queue, kernel, (items,), group) for _ in range(_REPEATS)]
        queue.finish()
        return max(1, min(event.profile.end - event.profile.start for event in events)) / 1e9

    vectors = size // (4 * lanes)
    items = min(info.compute_units * 2048, vectors)
    constants = (np.float32(0.5), np.float32(1))
    arithmetic = best_seconds("multiply_add", items, (1,) if is_cpu else None, second, *constants)
    traffic = best_seconds("copy", vectors, None, first, second)
    return Peaks(2 * _CHAINS * _ROUNDS * lanes * items / arithmetic / 1e9, 2 * size / traffic / 1e9)
