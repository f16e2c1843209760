"""Each operator as a short function from its inputs to primitives.

An operator is supported when its function succeeds, so the two cannot drift apart.
"""

from . import (  # noqa: F401  (importing a family registers its operators)
    bits,
    blocks,
    convolution,
    elementwise,
    indexing,
    mediapipe,
    movement,
    patches,
    pooling,
    recurrent,
    reduction,
    scattering,
    shapes,
    spectral,
    transposed_convolution,
)
from .op import DTYPES, Op, check_type, tensor_value
from .registry import LOWERINGS, Lowered, lower

__all__ = ["DTYPES", "LOWERINGS", "Lowered", "Op", "check_type", "lower", "tensor_value"]
