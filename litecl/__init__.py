"""Run TFLite models in OpenCL kernels."""
