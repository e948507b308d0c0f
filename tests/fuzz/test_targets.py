"""Runs each fuzz target without a fuzzer. The checks are in `targets`."""

import random
from pathlib import Path

import pytest

from .targets import SEEDS, TARGETS

FOUND = Path(__file__).with_name("found")
MUTANTS = 40


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.choice([0, 1, 1, 1, 8])] = chance.randbytes(chance.choice([0, 1, 1]))
    return bytes(data)


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_their_mutants_and_inputs_that_once_failed(name):
    seeds = list(SEEDS[name]())
    chance = random.Random(name)
    mutants = [mutated(chance.choice(seeds), chance) for _ in range(MUTANTS)]
    found = [path.read_bytes() for path in sorted(FOUND.glob(f"{name}-*"))]
    for data in (*seeds, *mutants, *found):
        TARGETS[name](data)
