"""Promoting a lesson to a check, a skill or a block of instructions, atomically.

A check is derived from the lesson, and replayed to show what it would have stopped in the stored runs.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from clew.coach.cues.lessons import adoption, meets
from clew.coach.experience import Experience
from clew.coach.slips import Slip, read_slip
from clew.errors import ClewError
from clew.ledger.bans import Ban
from clew.ledger.reading import Attempt, attempts_in
from clew.ledger.rules import read_rule
from clew.ledger.speakers import own_words, voice
from clew.ledger.statements import ask_kind
from clew.library.document import decode
from clew.library.harness import grant, is_trusted, revoke_trust
from clew.library.lessons import ANY_PROGRAM, Check, Lesson, lessons_in, read_lesson
from clew.library.library import Library
from clew.library.operations import person
from clew.store.records import OWNER
from clew.store.secrets.masking import mask
from clew.store.step import Step
from clew.store.store import Store
from clew.upkeep.file_changes import FileChange, carry_out, read
from clew.upkeep.lessons.edit import rivals_of, save
from clew.upkeep.lessons.findings import own_steps
from clew.upkeep.lessons.skills import script_for, skill_name, with_skill, without_skill
from clew.words import LINE_LIMIT, clip, counted, sentences, squeeze, terms

_GIT = {"push": "push", "commit": "commit", "merg": "merge", "rebas": "rebase", "amend": "commit --amend"}  # by stem
_NO_NAME = {"", "true", "false", "null"}  # values that most calls have

Form = Literal["check", "skill", "agents"]
INSTRUCT_AT = 2  # runs; what one run met may be that task's alone
SETTLED_AT = 3  # runs, for what costs more when it is wrong: a check, a script, a stated preference


class Stop(Struct, frozen=True):
    ref: str  # of the call
    call: str
    # `slipped`: it was refused, hung or crashed. `failed`: it ran and reported a failure, as a test may.
    ending: Literal["slipped", "corrected", "failed", "worked"]
    said: str  # the error, or the user's correction


class CheckReplay(Struct, frozen=True):
    runs: int
    calls: int
    caught: list[Stop]
    unclear: list[Stop]
    wrongly_stopped: list[Stop]


def derive(lesson: Lesson, experience: Experience) -> Check:
    """Return the check that stops the slips which a lesson came from, or else what its words forbid; or none."""
    cited = {source.ref for source in lesson.sources}

    def citations(slips: Sequence[Slip]) -> int:
        return sum(not cited.isdisjoint([slip.ref, *slip.sources[:1]]) for slip in slips)

    pitfalls = experience.pitfalls(least=1) if lesson.kind == "recovery" and cited else []
    slips = max(filter(citations, (pitfall.slips for pitfall in pitfalls)), key=citations, default=())
    return _of_slips([slip for slip in slips if not lesson.runs or slip.run in lesson.runs]) or _of_words(lesson.advice)


def _of_slips(slips: Sequence[Slip]) -> Check:
    # Only where the error names what is at fault. A hang or a crash turns on more than the call shows.
    blamed = [slip for slip in slips if slip.culprit not in _NO_NAME and not slip.passed]
    refused = {
        slip.program if slip.culprit == slip.program else f"{slip.program} {'-m ' * slip.never_started}{slip.culprit}"
        for slip in blamed
        if slip.kind == "refused" and " " not in slip.program + slip.culprit
    }
    rejected = {Check(tool=slip.program, words=(slip.culprit,)) for slip in blamed if slip.kind == "rejected"}
    # Where rejections differ, the fault lies in each call's own values.
    return Check(commands=tuple(sorted(refused))) or (rejected.pop() if len(rejected) == 1 else Check())


def _of_words(advice: str) -> Check:
    said = [sentence for line in advice.splitlines() for sentence in sentences(line.lstrip("> ").strip('"“”'))]
    bans = [ban for sentence in said for ban in read_rule(sentence).bans]
    commands = tuple(dict.fromkeys(command for ban in bans for command in _commands(ban)))
    kept = (word for ban in bans if ban.verb in ("touch", "change") for word in ban.object)
    return Check(commands=commands) or Check(paths=tuple(dict.fromkeys(filter(re.compile(r"[/*]|\.\w").search, kept))))


def _commands(ban: Ban) -> Iterator[str]:
    if not all(re.fullmatch(r"[a-z0-9_./=-]+", word) for word in ban.object):
        return
    words = [word for word in ban.object if word != "force"]
    if ban.verb == "use" and ban.object:
        yield " ".join([ANY_PROGRAM, *ban.object] if ban.object[0].startswith("-") else ban.object)
    elif ban.verb == "push" and "force" in ban.object:
        yield from (" ".join(["git push", option, *words]) for option in ("--force", "-f"))
    elif ban.verb in _GIT and (ban.verb == "push" or all(word.startswith("-") for word in words)):
        yield " ".join(["git", _GIT[ban.verb], *words])


def replay(store: Store, lesson: Lesson) -> CheckReplay:
    """Try a lesson's check on the owner's runs. A call that was never made, or never answered, counts nowhere."""
    runs, calls, stops = sorted(head.id for head in store.catalogue.heads([OWNER])), 0, []
    for steps in (own_steps(store, run) for run in runs):
        for attempt in attempts_in(steps):
            calls += 1
            if lesson.check and meets(attempt.action, lesson.check):
                stops.append(
                    _stop(attempt, _correction(lesson, lesson.check, steps[steps.index(attempt.result) + 1 :]))
                )
    groups = ("slipped", "corrected"), ("failed",), ("worked",)
    return CheckReplay(len(runs), calls, *([stop for stop in stops if stop.ending in group] for group in groups))


def _correction(lesson: Lesson, check: Check, later: Sequence[Step]) -> str:
    """Return the user's next words, if the lesson came from them, or they correct the agent on what the check names."""
    if (step := next((step for step in later if voice(step) == "user"), None)) is None:
        return ""
    said, named = own_words(step), " ".join([check.tool, *check.commands, *check.words, *check.paths])
    is_source = lesson.kind == "correction" and any(source.ref == step.ref for source in lesson.sources)
    is_about = ask_kind(said) == "correction" and not set(terms(named)).isdisjoint(terms(said))
    return clip(squeeze(said), LINE_LIMIT) if is_source or is_about else ""


def _stop(attempt: Attempt, correction: str) -> Stop:
    ref, call, error = attempt.ref, attempt.action.description, clip(attempt.outcome.reason, LINE_LIMIT)
    if read_slip(attempt):
        return Stop(ref, call, "slipped", error)
    if correction:
        return Stop(ref, call, "corrected", correction)
    return Stop(ref, call, "worked" if attempt.outcome.worked else "failed", error)


class Promotion(NamedTuple):
    """All that would be written, so that a person can see it first."""

    after: Lesson
    files: list[FileChange]
    adopts: bool = False  # its check is to be enforced on this machine, and is not yet


class Promoter:
    """Promotes one lesson. `into` takes the place of the usual folder of skills, or file of instructions."""

    def __init__(self, library: Library, experience: Experience, lesson: Lesson, into: Path | None = None) -> None:
        self._library, self._experience, self._lesson = library, experience, lesson
        self._project, self._into = library.store.home.parent, into and into.expanduser().absolute()
        self._key = library.entry(lesson.ref).id or lesson.ref  # names it in what is written; an id outlasts a move

    def suggestion(self) -> tuple[Form | None, str]:
        """Return the form that suits the lesson's kind and evidence, and why."""
        self._require_standing()
        lesson, runs = self._lesson, counted(self._lesson.support, "run")
        if lesson.from_tool and lesson.status != "active":
            return None, "its words came from a tool's output, so read its evidence before you trust it"
        if lesson.kind == "procedure" and lesson.support >= SETTLED_AT:
            return "skill", f"it is a procedure that {runs} followed"
        if lesson.kind in ("recovery", "correction") and lesson.support >= SETTLED_AT and (check := self._check()):
            tried = replay(self._library.store, replace(lesson, check=check))
            if len(tried.caught) >= len(tried.wrongly_stopped):
                return "check", f"{runs} needed it, and the mistake can be told from the call"
        needed = SETTLED_AT if lesson.kind in ("procedure", "preference") else INSTRUCT_AT
        if lesson.support >= needed:
            return "agents", f"{runs} confirm it, which is enough for a standing instruction"
        if lesson.approved_by:
            return "agents", f"{lesson.approved_by} has approved it"
        return None, f"it rests on {runs}, and a lesson of its kind should have {needed}"

    def plan(self, form: Form, check: Check | None = None) -> Promotion:
        """Return the promotion to a form, which also approves the lesson. Without `check`, one is derived."""
        self._require_standing()
        lesson, name = self._lesson, person().name
        if not (lesson.approved_by and lesson.status == "active"):
            lesson = replace(lesson, status="active", approved_by=name, because=f"promoted by {name}")
        if form == "check":
            lesson = replace(lesson, check=check or self._check())
            if not lesson.check:
                fix = "say what to stop with --command, --tool, --word or --path"
                raise ClewError(f"no check can be derived from {lesson.ref}; {fix}")
            return Promotion(lesson, [], adopts=not is_trusted(adoption(self._library.store, lesson)))
        places = self._places(form)
        if form == "agents":
            files = [with_block(path, lesson, self._key) for path in places]
            return _promotion(replace(lesson, instructions=self._with(lesson.instructions, places)), files)
        script = script_for(self._library.store, lesson)
        files = [file for folder in places for file in with_skill(folder, lesson, self._key, script)]
        return _promotion(replace(lesson, skills=self._with(lesson.skills, places)), files)

    def plan_removal(self, form: Form | None) -> Promotion:
        """Return the promotion that takes back one form, or every form."""
        lesson, files = self._lesson, []
        if form in (None, "check"):
            lesson = replace(lesson, check=None)
        if form in (None, "skill"):
            folders = self._places("skill", lesson.skills)
            files += [file for folder in folders for file in without_skill(folder, self._key)]
            lesson = replace(lesson, skills=self._without(lesson.skills, folders))
        if form in (None, "agents"):
            paths = self._places("agents", lesson.instructions)
            files += [without_block(path, self._key) for path in paths if path.is_file()]
            lesson = replace(lesson, instructions=self._without(lesson.instructions, paths))
        return _promotion(lesson, files)

    def changes(self, promotion: Promotion) -> list[FileChange]:
        """Return every file that would change, the lesson's entry first."""
        with self._library.drafting(person()) as draft:
            save(draft, promotion.after)
            own = [FileChange(draft.tree.path(place), before, after) for place, before, after in draft.changes()]
        return [*own, *promotion.files]

    def write(self, promotion: Promotion) -> str | None:
        """Write just what the person saw, and return the journal's batch if the entry changed."""
        lesson, (after, files, adopts), store = self._lesson, promotion, self._library.store
        with self._library.drafting(person()) as draft:
            if read_lesson(draft.entry(lesson.ref)) != lesson or any(read(one.file) != one.before for one in files):
                problem = "or a file has changed since it was shown, so nothing was written; try again"
                raise ClewError(f"{lesson.ref} {problem}")
            result = save(draft, after)
            if adopts:
                grant(adoption(store, after))
            carry_out(files)
            try:
                batch = self._library.journal.commit(draft, ["changed where a lesson is promoted to"], [result])
            except BaseException:
                carry_out([one._replace(before=one.after, after=one.before) for one in reversed(files)])
                raise
        if lesson.check and not after.check:
            revoke_trust(adoption(store, lesson))
        return batch

    def _require_standing(self) -> None:
        lesson = self._lesson
        if lesson.status == "retired" or rivals_of(lesson, list(lessons_in(self._library.listing()))):
            state = "is retired" if lesson.status == "retired" else "contradicts another lesson"
            raise ClewError(f"{lesson.ref} {state}; approve it first, with `clew lessons`")

    def _check(self) -> Check:
        return self._lesson.check or derive(self._lesson, self._experience)

    def _places(self, form: Form, recorded: tuple[str, ...] = ()) -> list[Path]:
        """Return where a form goes. The usual places always count, since `clew undo` takes back only the record."""
        project, name = self._project, skill_name(self._lesson) if form == "skill" else ""
        if self._into:
            return [self._into / name]
        usual = [project / (".agents/skills" if name else "AGENTS.md")]  # which Codex and Gemini CLI read
        if name and ((project / ".claude").is_dir() or (project / "CLAUDE.md").exists()):
            usual.append(project / ".claude/skills")
        for path in usual:
            if not path.resolve().is_relative_to(project.resolve()):  # a clone can bring a link that leads anywhere
                raise ClewError(f"{path} leads out of the project; if that is meant, name it with --into")
        return list(dict.fromkeys([*(project / one for one in recorded), *(path / name for path in usual)]))

    def _with(self, recorded: tuple[str, ...], paths: list[Path]) -> tuple[str, ...]:
        """Return the record with these places, named from the project's root so that they hold in a clone."""
        new = (path.relative_to(self._project) if path.is_relative_to(self._project) else path for path in paths)
        return tuple(dict.fromkeys([*recorded, *(path.as_posix() for path in new)]))

    def _without(self, recorded: tuple[str, ...], paths: list[Path]) -> tuple[str, ...]:
        return tuple(name for name in recorded if self._project / name not in paths)


def _promotion(after: Lesson, files: list[FileChange]) -> Promotion:
    changed = {one.file.resolve(): one for one in files if one.before != one.after}  # two may be linked
    return Promotion(after, list(changed.values()))


def with_block(path: Path, lesson: Lesson, key: str) -> FileChange:
    """Return the change that puts a lesson in a marked block of a file. The rest keeps its very bytes."""
    text = mask(lesson.told).replace("\0", "").replace("<!--", "&lt;!--")  # a comment could pass for a mark
    return _with_lines(path, key, text.splitlines())


def without_block(path: Path, key: str) -> FileChange:
    return _with_lines(path, key, None)


def _with_lines(path: Path, key: str, lines: list[str] | None) -> FileChange:
    before = read(path)
    style = decode(before or b"")
    errors = "surrogatepass" if style.encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    try:
        text = (before or b"")[len(style.mark) :].decode(style.encoding, errors)
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ClewError(f"{path} is not text that Clew can edit; save it as UTF-8")
    name, newline = quote(key).replace("--", "-%2D"), style.newline
    opening, closing = f"<!-- clew lesson {name} -->", f"<!-- end of clew lesson {name} -->"
    old = re.search(f"{re.escape(opening)}.*{re.escape(closing)}", text, re.DOTALL)
    if {text.count(opening), text.count(closing)} != {1 if old else 0}:
        raise ClewError(f"{path} should have one {opening} and then one {closing}; fix the marks, or delete them")
    if lines is None and not old:
        return FileChange(path, before, before)
    # What its encoding lacks is spelt as Markdown allows. If the encoding is not known, only ASCII is safe.
    spelling = "ascii" if style.lossy else style.encoding
    block = newline.join([opening, *(lines or []), closing]).encode(spelling, "xmlcharrefreplace").decode(spelling)
    if old:
        head, tail = text[: old.start()], text[old.end() :]
        text = _closed_up(head, tail, newline) if lines is None else head + block + tail
    elif text and not text.endswith("\n"):  # it still ends without one, which is how it can be put back exactly
        text += 2 * newline + block
    else:
        text += newline * bool(text) + block + newline
    after = style.mark + text.encode(style.encoding, errors)
    return FileChange(path, before, after or (b"" if path.is_symlink() else None), mode=0o644)


def _closed_up(head: str, tail: str, newline: str) -> str:
    """Return the text around a block, without the blank line that came with it."""
    if not tail:
        return head.removesuffix(2 * newline)
    tail = tail.removeprefix(newline)
    if not head:
        return tail.removeprefix(newline)
    has_gap = head.endswith(f"\n{newline}") and (not tail or tail.startswith(newline))
    return (head.removesuffix(newline) if has_gap else head) + tail
