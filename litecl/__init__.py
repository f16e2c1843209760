"""Run TFLite models in OpenCL kernels. The names in `__all__` are the whole public API."""

from .api import convert, library_path, load_delegate
from .converter.errors import LiteclError
from .results import ConversionResult

__all__ = ["ConversionResult", "LiteclError", "convert", "library_path", "load_delegate"]
