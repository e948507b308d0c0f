"""The fuzzers' seeds, and each input that once broke a parser. The checks are in `targets`."""

from pathlib import Path

import pytest

from .targets import SEEDS, TARGETS


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("found/*")), ids=lambda p: p.name
)
def test_an_input_that_was_found(path):
    TARGETS[path.name.partition("-")[0]](path.read_bytes())


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds(name):
    seeds = list(SEEDS[name]())
    assert seeds
    for seed in seeds:
        TARGETS[name](seed)
