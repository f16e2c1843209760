"""The ways in which a conversion can fail."""


class LiteclError(Exception):
    """Bad input or usage. The message is one line, written for the user."""


class InvalidModel(LiteclError):
    """The file is not a sound TFLite model."""


class Unsupported(Exception):
    """A valid operator that stays on the CPU. The message is the reason that the user sees."""
