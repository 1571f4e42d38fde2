"""A procedure's commands: as its lesson gives them, and as each of its runs gave them."""

import re

from clew.ledger.actions import read_arguments
from clew.ledger.attempts import moves
from clew.ledger.voices import voice
from clew.lessons.lesson import Lesson
from clew.trace.refs import run_of
from clew.trace.trace import Trace
from clew.trace.traces import Traces

RUNS_READ = 12  # enough to see what varies

_FENCED = re.compile(r"^```\w*\n(.*?)^```", re.MULTILINE | re.DOTALL)
_QUOTED = re.compile(r"^ *> ?(.+)", re.MULTILINE)
_INLINE = re.compile(r"`([^`\n]+)`")


def commands_of(lesson: Lesson) -> list[str]:
    """The lines of its advice's code blocks, or else what it has in backticks, or else its quoted lines."""
    advice = lesson.advice
    fenced = [line for block in _FENCED.findall(advice) for line in block.replace("\\\n", "").splitlines()]
    lines = (line.strip().removeprefix("$ ") for line in fenced or _INLINE.findall(advice) or _QUOTED.findall(advice))
    return [line for line in lines if line and not line.startswith("#")]


def commands_run(traces: Traces, lesson: Lesson) -> list[list[str]]:
    """For each of its runs that this machine has, the cited steps first."""
    cited, stored = [source.ref for source in lesson.sources], traces.catalogue.sizes()
    runs = [run for run in dict.fromkeys([*map(run_of, cited), *lesson.runs]) if run in stored]
    return [_commands(Trace(traces.store, run), cited) for run in runs[:RUNS_READ]]


def _commands(trace: Trace, cited: list[str]) -> list[str]:
    with trace.reading():
        steps = sorted((step for step in trace.order if voice(step) == "agent"), key=lambda step: step.ref not in cited)
    return [line for step in steps for move in moves(step, 0) for line in read_arguments(move.call).script.splitlines()]
