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
from .op import Op, check_type, dtype_of, tensor_value
from .registry import LOWERINGS, Lowered, lower

__all__ = ["LOWERINGS", "Lowered", "Op", "check_type", "dtype_of", "lower", "tensor_value"]
