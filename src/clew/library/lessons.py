"""A lesson, how an entry holds one, and finding those that fit a task, a message or an error, by words alone."""

import logging
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct

from clew.store.history import digest
from clew.store.users import Scope
from clew.words import names, rarity, squeeze, terms

if TYPE_CHECKING:
    from clew.library.entry import Citation, Entry
    from clew.library.library import Library
    from clew.library.listing import Listing


FOLDER = "lessons"
PROCEDURE_WORTH = 1 / 3  # of a run that did a thing unaided, beside one that went wrong for want of a lesson
LessonKind = Literal["recovery", "correction", "preference", "procedure", "strategy", "optimisation"]
LessonStatus = Literal["proposed", "active", "retired"]
_LABEL = re.compile(r"^[*_]{0,2}(when|do|why)(?::[*_]{0,2}|[*_]{0,2}:)[ \t]*", re.IGNORECASE | re.MULTILINE)
ANY_PROGRAM = "*"  # in a check's command

LOOK_SECONDS = 1.0  # between two looks at the library, for those who ask at every step
WAIT_SECONDS = 2.0  # for another writer, while a run's first request waits
FLOOR = 0.25  # of the weight of a lesson's trigger and topics, or of the text if that is less, that the two share
TEXT_READ = 8000  # characters; a longer text shares a few words with anything
TRIGGER_FLOOR = 0.7  # of the weight of a trigger's words, that a text must have to interrupt a run
FEWEST_TERMS = 2  # in common; one word is met by chance
_FAILING = frozenset(terms("fails error"))  # which any error has
_FRAMING = frozenset(terms("user asks asked wants says need needs want about"))  # said of a message, and not in it
logger = logging.getLogger("clew")


class Check(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A call is stopped if it meets every field that is given. A stored format: add to it, and never rename."""

    tool: str = ""
    commands: tuple[str, ...] = ()  # any of them: a program, and words that it is given
    words: tuple[str, ...] = ()  # all of them, anywhere in the arguments
    paths: tuple[str, ...] = ()  # a change to any of these files, folders or globs

    def __bool__(self) -> bool:
        return bool(self.tool or self.commands or self.words or self.paths)

    def __str__(self) -> str:
        """Describe it as it reads after "a call"."""
        parts = [
            self.tool and f"of the tool `{self.tool}`",
            self.commands and f"that runs {_listed(self.commands, 'or')}",
            self.words and f"whose arguments hold {_listed(self.words, 'and')}",
            self.paths and f"that changes {_listed(self.paths, 'or')}",
        ]
        return ", ".join(part for part in parts if isinstance(part, str) and part)


def _listed(items: tuple[str, ...], joint: str) -> str:
    return f" {joint} ".join(f"`{item}`" for item in items)


class Outcomes(Struct, frozen=True, omit_defaults=True):
    """Of the runs in which a lesson was shown. Those with no outcome count in `runs` alone."""

    runs: int = 0
    succeeded: int = 0
    failed: int = 0
    misfired: int = 0  # runs in which its advice was followed, and failed
    worked: int = 0  # and those in which that went well


class StoreOutcomes(Outcomes, frozen=True, omit_defaults=True):
    """One machine's part of a lesson's outcomes, since each has only its own traces."""

    store: str = ""
    names: tuple[str, ...] = ()  # digests of the refs under which it was shown there


class LessonFacts(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The entry's field `clew_lesson`. A stored format: add to it, and never rename."""

    kind: LessonKind
    status: LessonStatus = "proposed"
    because: str = ""  # why it has that status
    approved_by: str = ""  # a person
    subject: str = ""  # equal for two findings that teach the same
    support: int = 0  # distinct runs
    runs: tuple[str, ...] = ()  # the latest of them
    topics: tuple[str, ...] = ()  # words that mark the tasks which it came from
    shown: Outcomes = Outcomes()
    check: Check | None = None  # it is enforced only where a person has adopted it
    skills: tuple[str, ...] = ()  # the folders that were made of it, from the project's root
    instructions: tuple[str, ...] = ()  # likewise the files, such as AGENTS.md, that hold it in a block
    tallies: tuple[StoreOutcomes, ...] = ()
    suspicion: str = ""  # a sign of harm that cannot be laid on this lesson alone
    restored: str = ""  # when a person last brought it back; earlier runs are not held against it again
    from_tool: bool = False  # its substance is a tool's words, so only a person can make it active
    contradicts: tuple[str, ...] = ()  # refs of the lessons that say otherwise, until a person chooses
    projects: tuple[str, ...] = ()  # to which it was found to be peculiar
    drafted: str = ""  # a digest of its text as `clew learn` left it, by which a person's edit is known


class Lesson(LessonFacts, frozen=True, kw_only=True):
    trigger: str = ""  # the situation, as it reads after "When"
    advice: str  # a line that starts with ">" is quoted data
    reason: str = ""
    sources: "tuple[Citation, ...]" = ()
    ref: str = ""  # of its entry, once it has one
    private: bool = False
    version: str = ""  # of its entry, as it was read

    @property
    def wording(self) -> str:
        """A digest of what a model is told. Support and outcomes change at every turn, and this does not."""
        return digest(squeeze(f"{self.trigger}\n{self.advice}"))[:8]

    @property
    def told(self) -> str:
        """Its text as a model reads it."""
        return f"When {self.trigger}: {self.advice}" if self.trigger else self.advice

    @property
    def situation(self) -> str:
        """Its trigger, without its projects."""
        return self.trigger.removesuffix(placed("", self.projects))

    @property
    def copies(self) -> tuple[str, ...]:
        """The files and folders that were made of it, which nothing but `clew promote` changes."""
        return *self.skills, *self.instructions

    @property
    def body(self) -> str:
        """The text of its entry."""
        parts = {"When": self.trigger, "Do": self.advice, "Why": self.reason}
        return "\n\n".join(f"**{label}:** {text}" for label, text in parts.items() if text)

    @property
    def field(self) -> object:
        """The value of its entry's `clew_lesson`."""
        facts = LessonFacts(**{name: getattr(self, name) for name in LessonFacts.__struct_fields__})
        return msgspec.json.decode(msgspec.json.encode(facts))

    def is_seen_in(self, scope: Scope) -> bool:
        """Return whether a caller may be told it. A lesson is the owner's until it is shared."""
        return scope.sees_entry(self.ref, private=self.private)


def as_trigger(situation: str) -> str:
    """Return a situation as it reads after "When", which a person or a model may have put before it."""
    return situation.removeprefix("When ").removeprefix("when ").rstrip(".:,")


def placed(situation: str, projects: tuple[str, ...]) -> str:
    """Return the trigger of a lesson that is peculiar to these projects."""
    listed = " or ".join(filter(None, [", ".join(projects[:-1]), *projects[-1:]]))
    return f"{situation} in {listed}" if projects else situation


def read_lesson(entry: "Entry") -> Lesson:
    """Return an entry's lesson, or raise ValueError with what is wrong. Text with no label is advice."""
    try:
        facts = msgspec.convert(entry.lesson, LessonFacts, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"its clew_lesson is not valid: {str(error).replace('$.', '')}") from None
    plain, *labelled = _LABEL.split(re.sub(r"\A\s*# .*", "", entry.text))
    parts = {"when": "", "do": plain, "why": ""}
    for label, text in zip(labelled[::2], labelled[1::2], strict=True):
        parts[label.lower()] = f"{parts[label.lower()].strip()}\n{text}"
    if not parts["do"].strip():
        raise ValueError("it gives no advice; write that after **Do:**")
    return Lesson(
        **msgspec.structs.asdict(msgspec.structs.replace(facts, status="retired") if entry.archived else facts),
        trigger=squeeze(parts["when"]).rstrip(".:,"),
        advice=parts["do"].strip(),
        reason=parts["why"].strip(),
        sources=entry.sources,
        ref=entry.ref,
        private=entry.private,
        version=entry.version,
    )


def lessons_in(listing: "Listing") -> Iterator[Lesson]:
    for entry in listing.under(FOLDER):
        try:
            if entry.lesson is not None:
                yield read_lesson(entry)
        except ValueError as error:
            logging.getLogger("clew").warning("the lesson %s is passed over, as %s", entry.ref, error)


def best_first(lesson: Lesson) -> tuple[object, ...]:
    """Return a key to sort lessons by."""
    worth = lesson.support * (PROCEDURE_WORTH if lesson.kind == "procedure" else 1)
    return ("active", "proposed", "retired").index(lesson.status), -worth, lesson.ref


class LessonCache:
    """A store's lessons, best first, parsed once for each state of the library."""

    def __init__(self, library: "Callable[[], Library | None]") -> None:
        self._library = library
        self._mark: object = None
        self._lessons: list[Lesson] = []
        self._triggers = Triggers(self._lessons)
        self._looked = -LOOK_SECONDS

    def all(self, wait: float | None = None) -> list[Lesson]:
        library = self._library()
        if library is None or not any((root / FOLDER).exists() for root in library.tree.roots.values()):
            self._mark, self._lessons = None, []
            return []
        listing = library.listing() if wait is None else library.listing(wait=wait)
        if (mark := listing.mark) != self._mark:
            self._mark, self._lessons = mark, sorted(lessons_in(listing), key=best_first)
        return self._lessons

    def active(self) -> list[Lesson]:
        return [lesson for lesson in self.all(WAIT_SECONDS) if lesson.status == "active"]

    def lately(self) -> list[Lesson]:
        """Return the lessons as they were a moment ago, for a request that cannot wait."""
        if time.monotonic() - self._looked > LOOK_SECONDS:
            self._looked = time.monotonic()
            try:
                self.all(wait=0)
            except Exception as error:  # it reads whatever people have written, and a request must outlive any of it
                logger.warning("the lessons could not be read: %s", error)
        return self._lessons

    def triggers(self) -> "Triggers":
        """Return the triggers of the lessons as they were last read."""
        if self._triggers.lessons is not self._lessons:
            self._triggers = Triggers(self._lessons)
        return self._triggers


def fitting(text: str, lessons: Sequence[Lesson], floor: float = FLOOR) -> list[Lesson]:
    """Return the lessons that fit a text, the nearest first. A word counts for less, the more lessons have it."""
    keywords = [set(terms(" ".join([lesson.trigger or lesson.advice, *lesson.topics]))) for lesson in lessons]
    said, weight = set(terms(text[:TEXT_READ])), _weigher(keywords)
    whole = weight(said)
    fits = [weight(words & said) / min(weight(words), whole) if words & said else 0 for words in keywords]
    return [lessons[at] for at in sorted(range(len(fits)), key=lambda at: -fits[at]) if fits[at] >= floor]


class Triggers:
    """The active lessons by the words of their triggers, so that a look costs little however many there are."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        self.lessons = lessons
        self._active = [lesson for lesson in lessons if lesson.status == "active"]
        self._keywords = [set(terms(lesson.situation or lesson.advice)) - _FRAMING for lesson in self._active]
        self._weight = _weigher(self._keywords)
        self._holders: dict[str, list[int]] = {}
        for at, words in enumerate(self._keywords):
            for term in words:
                self._holders.setdefault(term, []).append(at)

    def met_by(self, text: str, error: str, is_at_hand: Callable[[str], bool], scope: Scope) -> Lesson | None:
        """Return the lesson that a message, or a call with its error, clearly calls for."""
        blamed = set(terms(error))
        said, fits = blamed.union(terms(text)), []
        for at, shared in Counter(at for term in said for at in self._holders.get(term, ())).items():
            lesson, words = self._active[at], self._keywords[at]
            if shared < FEWEST_TERMS or (share := self._weight(words & said) / self._weight(words)) < TRIGGER_FLOOR:
                continue
            if not lesson.is_seen_in(scope) or (error and not _answers(lesson, words, blamed)):
                continue
            is_named = all(name in text or name in error for name in names(lesson.trigger))
            if is_named and (not lesson.projects or any(map(is_at_hand, lesson.projects))):
                # Of two lessons with one trigger, the one whose evidence has most of the error's words comes first.
                met = blamed.intersection(terms(" ".join(source.quote for source in lesson.sources)))
                fits.append((round(share, 6), 2 * len(met) > len(blamed), bool(lesson.projects), -at))
        return self._active[-max(fits)[-1]] if fits else None


def _weigher(keywords: Sequence[set[str]]) -> Callable[[Iterable[str]], float]:
    holders = Counter(term for words in keywords for term in words)
    return lambda group: sum(rarity(holders[term] or 1, len(keywords) + 1) for term in sorted(group))


def _answers(lesson: Lesson, words: set[str], error: set[str]) -> bool:
    """Return whether a lesson is for an error: it quotes that one, or quotes none and names something in it."""
    if quoted := set(terms(lesson.advice.partition("\n>")[2])):
        return len(quoted & error) >= TRIGGER_FLOOR * len(quoted)
    return lesson.kind != "procedure" and not error.isdisjoint(words - _FAILING)
