"""A quick form of benchmarks/growth.py. It counts calls and bytes, where the benchmark takes time."""

import importlib
import re
import sys
from itertools import count
from pathlib import Path

import pytest


@pytest.fixture
def growth(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module("growth")


def calls(growth, stage, made):
    counter = count()
    with growth.prepared(stage, made) as work:
        sys.setprofile(lambda *_: next(counter))
        try:
            work()
        finally:
            sys.setprofile(None)
    return next(counter)


@pytest.mark.parametrize(
    ("shape", "stage"),
    [
        ("secrets", "masking"),
        ("one line of prose", "ledger"),
        ("one word", "passages"),
        ("many failed calls", "coach"),
        ("many steps", "mining"),
        ("links", "markdown"),
    ],
)
def test_four_times_the_input_is_about_four_times_the_work(growth, shape, stage):
    ((_, make),) = growth.shapes(f"^{shape}$")
    calls(growth, stage, make(200))  # loads its code
    assert calls(growth, stage, make(8000)) < 8 * calls(growth, stage, make(2000))


def test_the_memory_that_a_ledger_takes_grows_in_step(growth):
    small, large = (growth.peak("ledger", growth.filled(growth.PROSE, size)) for size in (1000, 10_000))
    assert large < growth.WORST_RATIO * small


def test_a_patterns_near_misses_include_the_one_that_makes_it_quadratic(growth):
    misses = importlib.import_module("near_misses").near_misses(re.compile(r"\bkey(?:_\w+|-[a-z-]*)!"))
    assert {("key_", "a"), ("", "key-a")} <= set(misses)
