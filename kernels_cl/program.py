"""Puts kernels together into programs, with the helper functions that they call."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .family import template

_HELPER_CALL = re.compile(r"\blc_([a-z_]+|expm1_)(\d*)\(")


def program_text(kernels: Sequence[str]) -> str:
    body = "\n".join(kernels)
    helpers = template("helpers")
    called = sorted(set(_HELPER_CALL.findall(body)))
    definitions = [helpers.get_def(name).render(lanes) for name, lanes in called]
    return "".join([template("prelude").render(), *definitions, "\n", body])
