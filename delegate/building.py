"""Builds a program through PyOpenCL, with the options that native/device.c gives it."""

from __future__ import annotations

import functools
import warnings
from pathlib import Path
from typing import Any

import pyopencl as cl

_AVX512 = {"avx512f", "avx512cd", "avx512vl", "avx512bw", "avx512dq"}


def build_program(context: cl.Context, text: str, cached: bool = True) -> cl.Program:
    options = ["-cl-std=CL1.2", "-w", *_driver_options(context.devices[0])]
    folder: Any = None if cached else False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        program: cl.Program = cl.Program(context, text).build(options, cache_dir=folder)
    return program


def _driver_options(device: cl.Device) -> list[str]:
    is_pocl = "Portable Computing Language" in device.platform.name
    if not (is_pocl and device.type & cl.device_type.CPU):
        return []
    options = ["-D__opencl_c_images=1"]
    if device.native_vector_width_float == 16 and _processor_flags() >= _AVX512:
        options += ["-DHOST_AVX512", *["-DHOST_VNNI"] * ("avx512_vnni" in _processor_flags())]
    return options


@functools.cache
def _processor_flags() -> set[str]:
    try:
        return set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return set()
