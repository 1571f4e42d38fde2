"""Procedures: how a run did the jobs that every project has, and which steps came in a row."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from clew.coach.cues.lessons import remedies
from clew.coach.fixes import SlipFinding, has_worked, written
from clew.ledger.calls import read_job
from clew.ledger.shell import FILE_TOOLS, TABLE, Command, command_of
from clew.ledger.speakers import LESSONS
from clew.library.entry import Citation
from clew.library.lessons import FOLDER
from clew.store.step import Step
from clew.store.trace import Trace
from clew.upkeep.lessons.findings import Finding, make_subject
from clew.words import squeeze

WORDS_SHOWN = 8
EXAMPLE_LENGTH = 100  # characters
LONGEST = 4  # steps of a routine
_CHECKS = {"test": "run tests", "lint": "lint the code", "types": "check types", "build": "build"}  # by a job's kind
_CHORES = {job: re.compile(rf"\b(?:{words})\b") for job, words in TABLE["chores"].items()}
_CONCLUDES = re.compile(r"\b(?:commit|push|create|apply|deploy|release|publish|upload|restart)\b")
_SUBCOMMAND = re.compile(r"[a-z]+(?:[:-][a-z\d]+)*")
_GROUPS = {"run", "exec", "pr", "issue", "repo", "compose", "mod", "tool", "pip"}  # subcommands that have their own
_LITERAL = re.compile(r"--?[A-Za-z][\w-]*(?:=[\w,.-]{1,24})?|-\d+|--|\.[./]*")  # an option, or the folder at hand


class Synopsis(NamedTuple):
    """A command as a manual would give it, with blanks for what differs from task to task."""

    name: str  # what is run, however it is started: `cargo test`, `pytest`, `scripts/check.py`
    start: str  # and as it is started
    form: str  # with blanks
    example: str = ""  # without them, where that says more

    @property
    def told(self) -> str:
        return f"`{self.form}`" + (f" (as in: {self.example})" if self.example else "")


def synopsis_of(command: Command) -> Synopsis:
    program, words, alone = command.program, command.words, command_of([command.program])
    if alone and alone.is_a("interprets") and words:
        taken = 2 if words[0] == "-m" and len(words) > 1 else 1
        name = words[taken - 1]
    else:
        words = words[2:] if words and words[0] in TABLE["leading_options"].get(program, ()) else words
        named = [] if "/" in program else list(takewhile(_SUBCOMMAND.fullmatch, words[:2]))
        taken = len(named) if _GROUPS.intersection(named[:1]) else len(named[:1])
        name = " ".join([program, *words[:taken]])
    start, words = " ".join([program, *words[:taken]]), words[taken:][:WORDS_SHOWN]
    words = words[: next((at + 1 for at, word in enumerate(words) if "$(" in word), None)]
    shown = [_blanked(word, before) for before, word in zip(("", *words), words, strict=False)]
    form = re.sub(r"(<path>)(?: \1)+$", r"\1...", " ".join([start, *shown]))
    example = squeeze(shlex.join([*start.split(), *words]))
    helps = (
        {"<name>", "<path>", "<value>"}.intersection(shown) and len(example) <= EXAMPLE_LENGTH and "`" not in example
    )
    return Synopsis(name.removeprefix("./"), start, form, example if helps else "")


def _blanked(word: str, before: str) -> str:
    if _LITERAL.fullmatch(word):
        return word
    if re.fullmatch(r"--[a-z]+", before) and not word.startswith("."):  # mostly that option's value
        return "<value>"
    return "<number>" if word.isdigit() else "<text>" if " " in word else "<path>" if "/" in word else "<name>"


class _Done(NamedTuple):
    """A command or a call that worked."""

    synopsis: Synopsis
    tried: SlipFinding
    verb: str  # "run" for a command, and "call" for another tool
    concludes: bool  # it is something that other steps lead up to
    prepares: bool = True  # a later step may need it
    job: str = ""  # as it reads after "When you"


def procedures(tries: Sequence[SlipFinding], prompt: str) -> list[Finding]:
    """Return the first of each procedure that a run followed, between one edit or failure and the next."""
    found: dict[str, Finding] = {}
    stretch: list[_Done] = []
    scripts: set[str] = set()
    for tried in tries:
        scripts.update(written(tried.action))
        worked = has_worked(tried.attempt) and tried.sound_keys
        if tried.action.edits or tried.action.writes or not worked:
            stretch = []
        for done in _done_in(tried, prompt, scripts) if worked else ():
            stretch.append(done)
            for finding in (*_job(done), *_routines([one for one in stretch if one.verb == done.verb])):
                found.setdefault(finding.subject, finding)
    return list(found.values())


def unprompted(found: list[Finding], trace: Trace, opening: Iterable[Step]) -> list[Finding]:
    """Return the procedures with a command that no lesson gave the run, or a lesson would vote for itself."""

    def advised(text: str) -> set[str]:
        # By name, since a run gives a command its own files and options. A note quotes each line of a lesson.
        return {synopsis_of(command).name for line in text.splitlines() for command in remedies(line.lstrip("> "))}

    texts = [one.text for one in trace.told if any(ref.startswith(f"{FOLDER}/") for ref in one.cites)]
    given = advised("\n".join([*texts, *(step.text.partition(LESSONS)[2] for step in opening)]))
    return [one for one in found if not given or not advised(one.advice) <= given]


def _done_in(tried: SlipFinding, prompt: str, scripts: set[str]) -> Iterator[_Done]:
    """Yield what a call did, but for what the prompt spells out and the run's own scripts, which are gone with it."""
    action, is_filter = tried.action, False
    if not (action.commands or action.paths):
        yield _Done(Synopsis(*[action.main.program] * 3), tried, "call", concludes=action.acts)
    for one in action.commands:
        is_plumbing = one.looks or one.program in FILE_TOOLS or one.program in ("sleep", "export", "set")
        is_elsewhere = one.folder and not one.folder.startswith(("/", "~"))  # it would not work from where a run starts
        is_part, is_filter = is_filter or one.nested or one.guarded, one.then == "|"
        if is_plumbing or is_elsewhere or is_part or {"--version", "--help", "-h"}.intersection(one.words):
            continue
        name = (synopsis := synopsis_of(one)).name
        is_own = name in scripts or any(word in scripts and "/" not in word for word in one.words)
        if re.fullmatch(r"\w[\w./: -]*", name) and not (is_own or (one.words and one.text in prompt)):
            job, is_git = _job_of(synopsis), one.name == "git"  # which every agent knows
            concludes = not (job or is_git) or _CONCLUDES.search(name) is not None  # as a project's own tool may
            yield _Done(synopsis, tried, "run", concludes, not (is_git or job.startswith(("look", "read"))), job)


def _job_of(synopsis: Synopsis) -> str:
    name = posixpath.basename(synopsis.name)
    check = _CHECKS.get(job.kind, "") if (job := read_job(name.split())) else ""
    if check == "run tests" and any(f" {option} <" in synopsis.form for option in TABLE["job_options"]["picks"]):
        check = "run only some tests"
    return next((chore for chore, words in _CHORES.items() if words.search(name)), check)


def _job(done: _Done) -> Iterator[Finding]:
    job, synopsis = done.job, done.synopsis
    if job and not ("install" in job and "<" in synopsis.form):  # what one task lacked says nothing of the next
        subject = make_subject("job", synopsis.name, job)
        yield _finding(subject, f"you {job}", f"Run {synopsis.told}.", [done], synopsis.form)


def _routines(stretch: list[_Done]) -> Iterator[Finding]:
    """Yield the routines that end in the last step: what led up to it, or the jobs that were done with it."""
    last = stretch[-1]
    latest: dict[str, _Done] = {}
    for one in reversed(stretch):
        if len(latest) == LONGEST or not (last.concludes or one.job):
            break
        if one is last or one.prepares:
            latest.setdefault(one.synopsis.name, one)
    steps = list(reversed(latest.values()))
    trigger = f"you are about to {last.verb} {last.synopsis.name}" if last.concludes else "you have changed the code"
    for routine in (steps[start:] for start in range(len(steps) - 1)):
        if last.concludes or len({one.job for one in routine}) == len(routine):
            advice = f"{last.verb.title()} " + ", then ".join(f"`{one.synopsis.form}`" for one in routine) + "."
            yield _finding(make_subject("routine", *(one.synopsis.name for one in routine)), trigger, advice, routine)


def _finding(subject: str, trigger: str, advice: str, steps: list[_Done], form: str = "") -> Finding:
    return Finding(
        kind="procedure",
        subject=subject,
        trigger=trigger,
        advice=advice,
        reason="Earlier runs did so, and it worked.",
        sources=tuple(dict.fromkeys(Citation(one.tried.attempt.ref, one.tried.action.text) for one in steps)),
        time=steps[0].tried.attempt.result.time,
        form=form,
    )
