"""The kinds of device that a plan is made for, and the choices that make up a schedule."""

from __future__ import annotations

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Target:
    name: str
    serial: bool  # a few work-items that loop, rather than one for each tile
    lanes: int
    group_size: int = 1
    busy_items: int = 1  # about how many work-items keep the device busy
    weights_in_images: bool = False
    winograd_channels: int = 16  # the fewest input and output channels at which it pays
    kernels_per_program: int = 1 << 16
    compute_units: int = 4

    @property
    def registers(self) -> int:
        """Vector registers of a CPU: AVX2 has 16, and NEON and AVX-512 have 32."""
        return 16 if self.lanes == 8 else 32


TARGETS = {
    "cpu": Target("cpu", serial=True, lanes=8),
    "gpu": Target("gpu", False, 4, group_size=64, busy_items=8192, winograd_channels=64),
    "mali": Target("mali", False, 4, group_size=32, busy_items=2048, winograd_channels=64),
    # Large programs crash some Adreno compilers.
    "adreno": Target(
        "adreno",
        False,
        4,
        group_size=128,
        busy_items=4096,
        weights_in_images=True,
        winograd_channels=128,
        kernels_per_program=16,
    ),
}


@dataclass(frozen=True)
class Schedule:
    """How one kernel does its work. No choice changes a result beyond rounding."""

    serial: bool
    lanes: int
    algorithm: str = "direct"  # or "dot", "im2col", "winograd2" or "winograd4"
    arithmetic: str = "float"  # or "twins"; for integers also "pairs", "quads", "bytes" or "long"
    pixels: int = 1  # the register tile: this many positions by `vectors` vectors
    vectors: int = 1
    depth: int = 1  # input channels taken by one load
    weights_outermost: bool = False
    weights_in_image: bool = False
    half_products: bool = False  # multiply in fp16 where the device has cl_khr_fp16
    group_size: int = 1
    team: int = 1  # work-items that share one reduction
    problem: str = ""  # the key under which a tuning record can replace this schedule

    def __str__(self) -> str:
        chosen = [
            item.name if value is True else f"{item.name}={value}"
            for item in fields(self)[:-1]
            if (value := getattr(self, item.name)) != item.default and value is not False
        ]
        return " ".join(chosen)
