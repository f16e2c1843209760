"""The values that options take, apart so that --help imports nothing heavy."""

TARGETS = ("auto", "cpu", "gpu", "mali", "adreno")
TUNE_SECONDS = 60
PRECISIONS = ("fp32", "fp16")
