"""A short run of mutations.py. Faults that longer runs found are kept as tests beside it."""

from pathlib import Path

import mutations
import pytest
from command_line import program


def test_the_models_to_mutate_are_sound():
    assert {mutations.try_reader(content) for content in mutations.seed_models()} == {"accepted"}


@pytest.mark.parametrize(("subject", "count"), [("reader", 1000), ("convert", 30)])
def test_a_mutated_model_works_or_gets_one_line(subject, count):
    outcome = program("python", Path(mutations.__file__), subject, f"--count={count}")
    assert outcome.status == 0, outcome.out + outcome.err
    assert f"{count} mutations" in outcome.out
