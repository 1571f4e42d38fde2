"""Procedures: how a run did the jobs that every project has, and which steps came in a row."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, takewhile
from typing import NamedTuple

from clew.coach.cues.lessons import remedies
from clew.coach.fixes import SlipFinding, has_worked, settings_of, written
from clew.coach.slips import mentions
from clew.ledger.calls import Action
from clew.ledger.shell import FILE_TOOLS, Command, command_of
from clew.ledger.speakers import LESSONS, spoken_in
from clew.library.entry import Citation
from clew.library.lessons import FOLDER
from clew.store.records import Note, Reminder
from clew.store.step import Step
from clew.store.trace import Trace
from clew.upkeep.lessons.findings import Finding
from clew.words import squeeze

SUBCOMMANDS = 2  # as `gh pr view` has
WORDS_SHOWN = 8
EXAMPLE_LENGTH, ERROR_LENGTH = 100, 160  # characters of each that a model is shown
_SUBCOMMAND = re.compile(r"[a-z]+(?:[:-][a-z\d]+)*")
_OPTION = re.compile(r"--?[A-Za-z][\w-]*(?:=[\w,.-]{1,24})?|--|-\d+")
_TAKES_MORE = {"run", "exec", "pr", "issue", "repo", "compose", "mod", "tool", "pip"}  # subcommands with their own


class Synopsis(NamedTuple):
    name: str  # what is run, however it is started: `go test`, `pytest`, `tests/runtests.py`
    start: str  # and as it is started
    form: str  # with blanks
    example: str  # without them, where that says more

    @property
    def told(self) -> str:
        return f"`{self.form}`" + (f" (as in: {self.example})" if self.example else "")


def usage_of(command: Command) -> Synopsis:
    start, name, rest = _parted(command)
    words = rest[: next((at + 1 for at, word in enumerate(rest) if "$(" in word), None)][:WORDS_SHOWN]
    shown = [_blanked(word, before) for before, word in zip(("", *words), words, strict=False)]
    form = re.sub(r"(<path>)(?: \1)+$", r"\1...", " ".join([start, *shown]))
    example = squeeze(shlex.join([*start.split(), *words]))
    is_telling = (
        {"<name>", "<path>", "<value>"}.intersection(shown) and len(example) <= EXAMPLE_LENGTH and "`" not in example
    )
    return Synopsis(name, start, form, example if is_telling else "")


def _parted(command: Command) -> tuple[str, str, tuple[str, ...]]:
    """How it is started, what that runs, and the other words."""
    program, words = command.program, command.words
    if (alone := command_of([program])) and alone.is_a("interprets") and words:
        taken = 2 if words[0] == "-m" and len(words) > 1 else 1
        return " ".join([program, *words[:taken]]), words[taken - 1].removeprefix("./"), words[taken:]
    if words[:1] == ("-C",):  # the folder to work in
        words = words[2:]
    named = [] if "/" in program else list(islice(takewhile(_SUBCOMMAND.fullmatch, words), SUBCOMMANDS))
    named = named if named[:1] and named[0] in _TAKES_MORE else named[:1]
    return " ".join([program, *named]), " ".join([program.removeprefix("./"), *named]), words[len(named) :]


def _blanked(word: str, before: str) -> str:
    if _OPTION.fullmatch(word) or word in (".", "./..."):
        return word
    if re.fullmatch(r"--[a-z]+", before) and not word.startswith("."):  # mostly that option's value
        return "<value>"
    if word.isdigit():
        return "<number>"
    if " " in word:
        return "<text>"
    return "<path>" if "/" in word else "<name>"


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
    usage: Synopsis
    outcome: SlipFinding

    @property
    def job(self) -> str:
        named = posixpath.basename(self.usage.name) if self.outcome.action.commands else ""
        chosen = " ".join(word for word in self.usage.form.split() if "=" in word)  # as `-tags=integration` does
        job = next((job for job, words in _NAMED.items() if named and words.search(f"{named} {chosen}".strip())), "")
        return "run only some tests" if job == "run tests" and _PICKS_TESTS.search(self.usage.form) else job

    @property
    def prepares(self) -> bool:
        """Whether a later step may need it. Every agent knows git, and in a shell, a look changes nothing."""
        is_idle = self.usage.name.partition(" ")[0] == "git" or self.job.startswith(("look", "read"))
        return not (self.outcome.action.commands and is_idle)

    @property
    def concludes(self) -> bool:
        """Whether it is something that other steps lead up to."""
        action = self.outcome.action
        if not action.commands:
            return action.acts
        is_unknown = not (self.job or action.looks or self.usage.name.startswith("git"))  # a project's own tool
        return is_unknown or bool(_CONCLUDES.search(self.usage.name))


def procedures(run: str, outcomes: Sequence[SlipFinding], prompt: str) -> list[Finding]:
    """The first of each. What the prompt spells out needs no lesson."""
    found: dict[str, Finding] = {}
    for stretch in _stretches(outcomes, prompt):
        for end, last in enumerate(stretch, 1):
            alike = [
                one for one in stretch[:end] if bool(one.outcome.action.commands) == bool(last.outcome.action.commands)
            ]
            for finding in (*_job(run, last), *_routines(run, alike)):
                found.setdefault(finding.subject, finding)
    return list(found.values())


def _stretches(outcomes: Sequence[SlipFinding], prompt: str) -> Iterator[list[_Done]]:
    """What worked between one edit or failure and the next."""
    stretch: list[_Done] = []
    scripts: set[str] = set()
    for outcome in outcomes:
        scripts.update(written(outcome.action))
        worked = has_worked(outcome.attempt) and bool(outcome.sound_keys)
        if outcome.action.edits or outcome.action.writes or not worked:
            yield stretch
            stretch = []
        stretch += [_Done(usage, outcome) for usage in _usages(outcome, prompt, scripts) if worked]
    yield stretch


def _usages(outcome: SlipFinding, prompt: str, scripts: set[str]) -> Iterator[Synopsis]:
    """Not of the scripts that the run wrote, which are gone with it."""
    action = outcome.action
    if not action.commands:
        if not action.paths:
            yield Synopsis(action.main.program, action.main.program, action.main.program, "")
        return
    for before, one in zip([None, *action.commands], action.commands, strict=False):
        if one.program == "cd" and one.words and not one.words[0].startswith(("/", "~")):
            return  # what follows would not work from where a run starts
        is_filter = before is not None and before.then == "|"
        if not (is_filter or one.nested or one.program in FILE_TOOLS or one.program in _SYNTAX):
            usage = usage_of(one)
            is_own = usage.name in scripts or any(word in scripts and "/" not in word for word in one.words)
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
    steps, verb = list(reversed(latest.values())), "run" if last.outcome.action.commands else "call"
    for routine in (steps[start:] for start in range(len(steps) - 1)):
        if last.concludes or len({one.job for one in routine}) == len(routine):
            trigger = f"you are about to {verb} {last.usage.name}" if last.concludes else "you have changed the code"
            subject = "routine " + THEN.join(one.usage.name for one in routine)
            advice = f"{verb.title()} " + ", then ".join(f"`{one.usage.form}`" for one in routine) + "."
            yield _finding(run, subject, trigger, advice, "", routine)


def _finding(run: str, subject: str, trigger: str, advice: str, form: str, steps: list[_Done]) -> Finding:
    sources = dict.fromkeys(Citation(one.outcome.attempt.ref, one.outcome.action.text) for one in steps)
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


def unprompted(procedures: list[Finding], trace: Trace, opening: Iterable[Step]) -> list[Finding]:
    """Those with a command that no lesson gave the run: in a dose, in its own prompt, on cue or in a note."""
    told: list[Note | Reminder] = [*trace.doses.values(), *trace.notes.values(), *trace.reminders]
    texts = [one.text for one in told if any(ref.startswith(f"{FOLDER}/") for ref in one.cites)]
    texts += [step.text.partition(LESSONS)[2] for step in opening]
    advised = _commands_advised("\n".join(texts))
    return [one for one in procedures if not advised or not _commands_advised(one.advice) <= advised]


def _commands_advised(text: str) -> set[str]:
    """By name, since a run gives a command its own files and options. A note quotes each line of a lesson."""
    return {usage_of(command).name for line in text.splitlines() for command in remedies(line.lstrip("> "))}


class Dictation:
    """For one run. It goes by the very words, so a call that a tool only described is not found."""

    def __init__(self, steps: Sequence[Step], notes: Mapping[str, Note], *, is_delegated: bool) -> None:
        """A subagent's prompt and Clew's own notes may both pass on what a tool said elsewhere."""
        self._said = [
            [(is_foreign or (is_delegated and step.role == "user"), text) for is_foreign, text in spoken_in(step)]
            + ([(True, notes[step.ref].text)] if step.ref in notes else [])
            for step in steps
        ]
        self._places = {step.ref: at for at, step in enumerate(steps)}

    def told(self, phrase: str, outcome: SlipFinding) -> bool:
        """Whether the first to say it was neither the user nor the agent, before that action was answered."""
        earlier = chain.from_iterable(self._said[: self._places[outcome.attempt.result.ref]])
        return next((is_foreign for is_foreign, text in earlier if mentions(text, phrase)), False)

    def dictated(self, outcomes: Sequence[SlipFinding]) -> Iterator[str]:
        """The calls' refs."""
        is_heard: dict[str, bool] = {}  # as it was at first, since a tool may echo what it is given
        for outcome in outcomes:
            phrases = set(_phrases(outcome.action))
            is_heard |= {phrase: self.told(phrase, outcome) for phrase in phrases - is_heard.keys()}
            if any(is_heard[phrase] for phrase in phrases):
                yield outcome.attempt.ref


def _phrases(action: Action) -> Iterator[str]:
    """What a lesson might repeat of a call. A bare name such as `pytest` turns up in any output by chance."""
    if not action.commands:
        if not action.paths:
            yield action.main.program
        return
    yield from settings_of(action.text).split()
    for one in () if action.looks else action.commands:
        is_plain = one.program in FILE_TOOLS
        if one.words or not is_plain:
            yield " ".join([one.program, *one.words])
        if not is_plain and not (start := usage_of(one).start).isalnum():
            yield from (start, start.removeprefix("./"))
