"""NNAPI-style specs: their language, a generated suite and a runner."""
