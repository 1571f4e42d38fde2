"""How a run did the jobs that every project has, and which of its steps came in a row."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clew.coach.pitfalls.course import Outcome
from clew.coach.pitfalls.fixes import has_worked
from clew.coach.pitfalls.shapes import FILE_TOOLS
from clew.learning.finding import Finding
from clew.learning.mining.usage import Usage, usage_of
from clew.library.entry import Source

LONGEST = 4  # steps of a routine
THEN = " > "  # between the steps in a routine's subject
FOR = " to "  # between the command and the job in a job's subject
# By the words of a command's name; the first that fits.
_JOBS = {
    "look at a pull request": r"[pm]r view",
    "read a pull request's changes": r"[pm]r diff",
    "open a pull request": r"[pm]r create",
    "build documentation": r"sphinx\S*build|mkdocs|docs?:build|build:docs?",
    "format the code": r"fmt|format|gofmt|rustfmt|prettier|black|isort",
    "lint the code": r"\w*lint|vet|ruff|flake8|clippy|rubocop",
    "check types": r"typecheck|mypy|pyright|tsc",
    "run the integration tests": r"integration|e2e",
    "run the tests as CI does": r"tests?:ci",
    "run tests": r"(?:py|run_?|unit|vi|c)?tests?|jest|mocha|rspec|tox|nox|phpunit",
    "run benchmarks": r"bench\w*",
    "build": r"build|compile|make$",
    "install dependencies": r"install|uv sync|npm ci",
    "migrate the database": r"migrate",
    "generate code": r"generate|codegen",
    "deploy or release": r"deploy|release|publish",
    "read a package's documentation": r"doc|pydoc",
}
_NAMED = {job: re.compile(rf"\b(?:{words})\b") for job, words in _JOBS.items()}
_CONCLUDES = re.compile(r"\b(?:commit|push|create|apply|deploy|release|publish|upload|restart)\b")
_PICKS_TESTS = re.compile(r" (?:-k|-run|--filter|--grep|--testNamePattern) <")
_NAME = re.compile(r"\w[\w./: -]*")
_ABOUT_ITSELF = {"--version", "--help", "-h"}
_SYNTAX = {"for", "do", "done", "if", "then", "else", "fi", "while", "test", "[", "true", "sleep", "export", "set"}


class _Done(NamedTuple):
    usage: Usage
    outcome: Outcome

    @property
    def job(self) -> str:
        named = posixpath.basename(self.usage.name) if self.outcome.shape.shell else ""
        chosen = " ".join(word for word in self.usage.form.split() if "=" in word)  # as `-tags=integration` does
        job = next((job for job, words in _NAMED.items() if named and words.search(f"{named} {chosen}".strip())), "")
        return "run only some tests" if job == "run tests" and _PICKS_TESTS.search(self.usage.form) else job

    @property
    def prepares(self) -> bool:
        """Whether a later step may need it. Every agent knows git, and in a shell, a look changes nothing."""
        is_idle = self.usage.name.partition(" ")[0] == "git" or self.job.startswith(("look", "read"))
        return not (self.outcome.shape.shell and is_idle)

    @property
    def concludes(self) -> bool:
        """Whether it is something that other steps lead up to."""
        shape = self.outcome.shape
        if not shape.shell:
            return shape.action.acts
        is_unknown = not (self.job or shape.is_inquiry or self.usage.name.startswith("git"))  # a project's own tool
        return is_unknown or bool(_CONCLUDES.search(self.usage.name))


def procedures(run: str, outcomes: Sequence[Outcome], prompt: str) -> list[Finding]:
    """The first of each. What the prompt spells out needs no lesson."""
    found: dict[str, Finding] = {}
    for stretch in _stretches(outcomes, prompt):
        for end, last in enumerate(stretch, 1):
            alike = [one for one in stretch[:end] if one.outcome.shape.shell == last.outcome.shape.shell]
            for finding in (*_job(run, last), *_routines(run, alike)):
                found.setdefault(finding.subject, finding)
    return list(found.values())


def _stretches(outcomes: Sequence[Outcome], prompt: str) -> Iterator[list[_Done]]:
    """What worked between one edit or failure and the next."""
    stretch: list[_Done] = []
    written: set[str] = set()
    for outcome in outcomes:
        written.update(outcome.shape.writes)
        worked = has_worked(outcome.attempt) and bool(outcome.sound_keys)
        if outcome.shape.writes or outcome.shape.action.files or not worked:
            yield stretch
            stretch = []
        stretch += [_Done(usage, outcome) for usage in _usages(outcome, prompt, written) if worked]
    yield stretch


def _usages(outcome: Outcome, prompt: str, written: set[str]) -> Iterator[Usage]:
    """Not of the scripts that the run wrote, which are gone with it."""
    shape = outcome.shape
    if not shape.shell:
        if not shape.paths:
            yield Usage(shape.main.program, shape.main.program, shape.main.program, "")
        return
    for before, one in zip([None, *shape.commands], shape.commands, strict=False):
        if one.program == "cd" and one.words and not one.words[0].startswith(("/", "~")):
            return  # what follows would not work from where a run starts
        is_filter = before is not None and before.then == "|"
        if not (is_filter or one.program in FILE_TOOLS or one.program in _SYNTAX):
            usage = usage_of(one)
            is_own = usage.name in written or any(word in written and "/" not in word for word in one.words)
            is_given = bool(one.words) and one.text in prompt
            if _NAME.fullmatch(usage.name) and not (is_own or is_given or _ABOUT_ITSELF.intersection(one.words)):
                yield usage


def _job(run: str, done: _Done) -> Iterator[Finding]:
    job, usage = done.job, done.usage
    if job and not ("install" in job and "<" in usage.form):  # what one task lacked says nothing of the next
        yield _finding(run, f"job {usage.name}{FOR}{job}", f"you {job}", f"Run {usage.told}.", usage.form, [done])


def _routines(run: str, stretch: list[_Done]) -> Iterator[Finding]:
    """Those that end in the last step: what led up to it, or the jobs that were done with it."""
    last = stretch[-1]
    latest: dict[str, _Done] = {}
    for one in reversed(stretch):
        if len(latest) == LONGEST or not (last.concludes or one.job):
            break
        if one is last or one.prepares:
            latest.setdefault(one.usage.name, one)
    steps, verb = list(reversed(latest.values())), "run" if last.outcome.shape.shell else "call"
    for routine in (steps[start:] for start in range(len(steps) - 1)):
        if last.concludes or len({one.job for one in routine}) == len(routine):
            trigger = f"you are about to {verb} {last.usage.name}" if last.concludes else "you have changed the code"
            subject = "routine " + THEN.join(one.usage.name for one in routine)
            advice = f"{verb.title()} " + ", then ".join(f"`{one.usage.form}`" for one in routine) + "."
            yield _finding(run, subject, trigger, advice, "", routine)


def _finding(run: str, subject: str, trigger: str, advice: str, form: str, steps: list[_Done]) -> Finding:
    sources = dict.fromkeys(Source(one.outcome.attempt.move.item.ref, one.outcome.shape.text) for one in steps)
    return Finding(
        kind="procedure",
        subject=subject,
        trigger=trigger,
        advice=advice,
        reason="Earlier runs did so, and it worked.",
        run=run,
        sources=tuple(sources),
        time=steps[0].outcome.attempt.result.time,
        form=form,
    )
