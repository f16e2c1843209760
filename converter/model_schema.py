"""Facts about the TFLite schema: field slots, names, type widths and each builtin's options."""

from __future__ import annotations

import enum
from typing import Any

from ai_edge_litert import schema_py_generated as schema

IDENTIFIER = b"TFL3"
VERSION = 3


class ModelField(enum.IntEnum):
    VERSION = 0
    OPERATOR_CODES = 1
    SUBGRAPHS = 2
    BUFFERS = 4
    METADATA = 6
    SIGNATURES = 7


class SubgraphField(enum.IntEnum):
    TENSORS = 0
    INPUTS = 1
    OUTPUTS = 2
    OPERATORS = 3
    NAME = 4


class TensorField(enum.IntEnum):
    SHAPE = 0
    TYPE = 1
    BUFFER = 2
    NAME = 3
    QUANTIZATION = 4
    IS_VARIABLE = 5
    SPARSITY = 6
    SHAPE_SIGNATURE = 7
    EXTERNAL_BUFFER = 10


class QuantizationField(enum.IntEnum):
    SCALE = 2
    ZERO_POINT = 3
    DETAILS_TYPE = 4
    AXIS = 6


class OperatorField(enum.IntEnum):
    CODE_INDEX = 0
    INPUTS = 1
    OUTPUTS = 2
    OPTIONS_TYPE = 3
    OPTIONS = 4
    CUSTOM_OPTIONS = 5
    INTERMEDIATES = 8
    LARGE_OPTIONS_OFFSET = 9
    LARGE_OPTIONS_SIZE = 10
    OPTIONS_2_TYPE = 11
    OPTIONS_2 = 12


class OperatorCodeField(enum.IntEnum):
    OLD_BUILTIN = 0
    CUSTOM = 1
    BUILTIN = 3


class BufferField(enum.IntEnum):
    DATA = 0
    OFFSET = 1
    SIZE = 2


class SignatureField(enum.IntEnum):
    INPUTS = 0
    OUTPUTS = 1
    KEY = 2
    SUBGRAPH = 4


class NamedIndexField(enum.IntEnum):
    """Metadata (a name and a buffer) and TensorMap (a name and a tensor)."""

    NAME = 0
    INDEX = 1


def names_of(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name[0] != "_"}


BUILTIN_NAMES = names_of(schema.BuiltinOperator)
TYPE_NAMES = names_of(schema.TensorType)

# Types that are absent have no fixed width.
TYPE_BITS = {
    name: bits
    for bits, names in {
        2: "INT2",
        4: "INT4 UINT4",
        8: "BOOL INT8 UINT8 FLOAT8_E4M3FN FLOAT8_E5M2",
        16: "INT16 UINT16 FLOAT16 BFLOAT16",
        32: "INT32 UINT32 FLOAT32",
        64: "INT64 UINT64 FLOAT64 COMPLEX64",
        128: "COMPLEX128",
    }.items()
    for name in names.split()
}

# Options whose name does not follow from their builtin's.
_IRREGULAR_OPTIONS = {
    builtin: options
    for options, builtins in {
        "Conv3D": "CONV_3D_TRANSPOSE",
        "DepthwiseConv2D": "DEPTHWISE_CONV_2D",
        "L2Norm": "L2_NORMALIZATION",
        "MaximumMinimum": "MAXIMUM MINIMUM",
        "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
        "Random": "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM MULTINOMIAL",
        "Reducer": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
        "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    }.items()
    for builtin in builtins.split()
}
_OPTIONS = {
    name.lower(): (union, tag, getattr(schema, name + "T"))
    for union, enumeration in enumerate((schema.BuiltinOptions, schema.BuiltinOptions2))
    for tag, name in names_of(enumeration).items()
    if tag
}


def options_of(builtin: str) -> tuple[int, int, Any] | None:
    """The union (0 or 1) that holds a builtin's options, their tag in it, and their class."""
    stem = _IRREGULAR_OPTIONS.get(builtin, builtin)
    return _OPTIONS.get(stem.replace("_", "").lower() + "options")
