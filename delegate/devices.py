"""Lists OpenCL devices through PyOpenCL, and chooses one by the rules of native/device.c."""

from __future__ import annotations

import contextlib
import os
import platform
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..converter.errors import LiteclError

if TYPE_CHECKING:
    import pyopencl

_VECTOR_WIDTHS = (4, 8, 16)
_THREAD_LIMITS = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    platform: str
    version: str
    driver: str
    target: str  # "cpu", "gpu", "mali" or "adreno"
    compute_units: int
    vector_width: int  # of floats
    memory: int
    largest_allocation: int
    local_memory: int
    largest_work_group: int
    images: bool
    half_arithmetic: bool
    unusable: str | None  # why the delegate passes it over


@contextlib.contextmanager
def _pinning_pocl() -> Iterator[None]:
    """Starts PoCL as native/device.c does: a thread on each processor, if it has them all."""
    count = os.cpu_count()
    limits = {os.environ.get(name, str(count)) for name in _THREAD_LIMITS}
    has_all = limits == {str(count)} and len(os.sched_getaffinity(0)) == count
    if "POCL_AFFINITY" in os.environ or not has_all:
        yield
        return
    os.environ["POCL_AFFINITY"] = "1"
    try:
        yield
    finally:
        os.environ.pop("POCL_AFFINITY", None)


@_pinning_pocl()
def list_devices() -> list[tuple[DeviceInfo, pyopencl.Device]]:
    try:
        import pyopencl
    except ImportError:  # as when there is no OpenCL loader to link to
        return []
    found = []
    try:
        platforms = pyopencl.get_platforms()
    except pyopencl.Error:
        return []
    for driver in platforms:
        try:
            found += [(_describe(device), device) for device in driver.get_devices()]
        except pyopencl.Error:
            continue
    return found


def choose_device(wanted: str | None = None) -> tuple[DeviceInfo, pyopencl.Device] | None:
    """The first GPU that matches, or else the first CPU. Raises if a named device is missing."""
    wanted = (wanted or os.environ.get("LITECL_DEVICE") or "auto").lower()
    devices = list_devices()
    matching = [entry for entry in devices if not entry[0].unusable and _matches(entry[0], wanted)]
    if not matching and wanted != "auto":
        names = ", ".join(repr(info.name) for info, _ in devices) or "none"
        raise LiteclError(f"no usable OpenCL device matches {wanted!r}; this machine has {names}")
    return min(matching, key=lambda entry: entry[0].target == "cpu", default=None)


def require_device(wanted: str | None = None) -> tuple[DeviceInfo, pyopencl.Device]:
    chosen = choose_device(wanted)
    if chosen is None:
        raise LiteclError(
            "no usable OpenCL device was found; `litecl devices` says what to install"
        )
    return chosen


def target_for(name: str, version: str, is_cpu: bool) -> str:
    if is_cpu:
        return "cpu"
    if "mali" in name.lower() or "immortalis" in name.lower():
        return "mali"
    return "adreno" if "adreno" in f"{name} {version}".lower() else "gpu"


def cpu_geometry() -> tuple[int, int]:
    """The float width and the compute units of this machine's CPU device, or a guess at them."""
    for info, _ in list_devices():
        if info.target == "cpu" and info.vector_width in _VECTOR_WIDTHS:
            return info.vector_width, info.compute_units
    return 8 if platform.machine().lower() in ("x86_64", "amd64") else 4, os.cpu_count() or 1


def _matches(info: DeviceInfo, wanted: str) -> bool:
    if wanted in ("cpu", "gpu"):
        return (info.target == "cpu") == (wanted == "cpu")
    return wanted == "auto" or wanted in info.name.lower() or wanted in info.platform.lower()


def _describe(device: pyopencl.Device) -> DeviceInfo:
    from pyopencl import device_type

    is_cpu = bool(device.type & device_type.CPU) and not device.type & device_type.GPU
    return DeviceInfo(
        name=device.name.strip(),
        platform=device.platform.name.strip(),
        version=device.version.strip(),
        driver=device.driver_version.strip(),
        target=target_for(device.name, device.version, is_cpu),
        compute_units=device.max_compute_units,
        vector_width=device.native_vector_width_float,
        memory=device.global_mem_size,
        largest_allocation=device.max_mem_alloc_size,
        local_memory=device.local_mem_size,
        largest_work_group=device.max_work_group_size,
        images=bool(device.image_support),
        half_arithmetic="cl_khr_fp16" in device.extensions.split(),
        unusable=_why_unusable(device),
    )


def _why_unusable(device: pyopencl.Device) -> str | None:
    if not device.compiler_available:
        return "it has no compiler"
    if device.version.startswith(("OpenCL 1.0", "OpenCL 1.1")):
        return "it is older than OpenCL 1.2"
    if "pocl 3.0" in device.platform.version.lower() and not shutil.which("ld"):
        return "PoCL needs the linker `ld` on PATH; install binutils"
    return None
