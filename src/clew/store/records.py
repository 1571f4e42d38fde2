"""The records of a trace. Their fields are the stored format: add to them, and never rename one."""

import string
from collections.abc import Container, Iterable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from clew.store.step import Call, Step, Tagged, Text, ToolResult

_LETTERS = (string.ascii_letters + " ").encode()
_DIGITS = string.digits.encode()
_ASCII = bytes(range(128))


class Size(NamedTuple):
    """Counts of the things that tokenizers price differently."""

    letters: int = 0  # ASCII letters and spaces
    digits: int = 0
    symbols: int = 0  # other ASCII: punctuation and line ends
    wide: int = 0  # UTF-8 bytes of everything else
    media: int = 0
    messages: int = 0
    requests: int = 0


def measure(text: str, *, media: int = 0, messages: int = 0) -> Size:
    data = text.encode(errors="replace")
    others = data.translate(None, _LETTERS)
    wide = len(others.translate(None, _ASCII))
    digits = len(others) - len(others.translate(None, _DIGITS))
    return Size(len(data) - len(others), digits, len(others) - digits - wide, wide, media, messages)


def total(sizes: Iterable[Size]) -> Size:
    return Size(*map(sum, zip(*sizes, strict=True)))


FORMAT = 1
OWNER = ""  # the user of the store's own runs
NOBODY = "(none)"  # of a run that a program composed with no user; two such runs may be two people's


class Start(Tagged, frozen=True, tag="start"):
    """The first line."""

    format: int
    id: str
    time: str
    model: str | None = None
    conversation: str | None = None  # the caller's own id, which forks share
    parent: str | None = None  # for a fork, the last step that it has in common with another run
    edition: int = 0  # when forgetting last rewrote the run, in microseconds since 1970
    aside: bool = False  # a call that an agent made beside its work; it is kept, but not searched
    user: str = OWNER


class Rewrite(Tagged, frozen=True, tag="rewrite"):
    """The caller's history changed other than by growing."""

    history: list[tuple[int, int] | str]  # what it is now: slices of what it was, and refs
    abandoned: str | None = None  # a reply that the caller did not take up, or a passing remark that it withdrew
    prefill: str | None = None  # the start that the caller had given that reply, abandoned with it
    removed: tuple[str, ...] = ()  # steps that the caller edited or deleted, which are never told again
    doubtful: tuple[str, ...] = ()  # those of the removed that a later rewrite may restore
    restored: tuple[str, ...] = ()  # steps that were taken for deleted, and were only dropped to save room
    stand_ins: tuple[tuple[str, str], ...] = ()  # a message that the caller shortened, and the step that it was


class Kept(Struct, frozen=True):
    ref: str
    kind: str
    text: str
    score: float
    why: str


class Cut(Tagged, frozen=True, tag="cut"):
    """From here on, the ledger stands in for the steps between the task and `first`. Earlier notes end."""

    ref: str
    step: str  # the newest at the time
    first: str
    ledger: str
    policy: str
    room: int  # the tokens that it was made for
    kept: list[Kept]
    left_out: int  # observations that the policy was offered and the ledger does not show
    tokens_before: int
    tokens_after: int
    forgotten: bool = False
    passed_over: tuple[Kept, ...] = ()  # the policy's best choices that found no room
    shadow: bool = False


class Reason(Struct, frozen=True, omit_defaults=True):
    """Why a note quotes a step or an entry."""

    ref: str
    why: str
    score: float | None = None


class Note(Tagged, frozen=True, tag="note"):
    """Text that Clew adds to the end of a step, until the next cut."""

    ref: str
    step: str
    text: str
    cites: list[str]
    kind: str = "recall"  # of this run; "archive", of others alone; "reminder"; or "brief", which outlasts cuts
    forgotten: bool = False
    # The kind "ledger" follows the summary with which an agent has compacted its own history.
    # The kind "lessons" stands ahead of the task for the whole run, in the requests of one model.
    dose: str = ""
    model: str | None = None
    reasons: tuple[Reason, ...] = ()
    shadow: bool = False


class ReminderRecord(Tagged, frozen=True, tag="reminder"):
    """A decision of the coach's to speak. A note carries it to the model, or `check` returns it."""

    ref: str
    step: str  # the newest at the time
    position: int  # how many steps there were
    cue: str
    subject: str  # a digest, equal for two reminders that say the same
    text: str
    cites: list[str]
    about: str = ""  # the action that `check` was asked about
    lasting: bool = False
    forgotten: bool = False
    shadow: bool = False


class Sequel(Tagged, frozen=True, tag="sequel"):
    """What the agent did after a reminder. A later one for the same reminder adds the verdict."""

    reminder: str
    step: str
    action: str
    time: str
    verdict: str = ""  # "heeded", "borne out" or "misfired"


class Item(Tagged, frozen=True, tag="item"):
    """What the coach's model put in the run's bank. A status takes the place of the one before."""

    ref: str
    kind: str  # "status", "knowledge" or "procedure"
    text: str
    cites: list[str]
    forgotten: bool = False


class Consultation(Tagged, frozen=True, tag="consultation"):
    """A decision of the coach's model, or its failure to make one."""

    step: str  # the newest that it was shown
    position: int  # how many steps there were
    phase: str  # "bank" or "remind"
    event: str
    model: str
    outcome: str  # "edited", "spoke", "silent"; "dropped", if not supported; "invalid", "unavailable" or "skipped"
    reply: str = ""  # as much of it as was accepted
    deletes: tuple[str, ...] = ()  # items of the bank
    about: str = ""  # the words that `check` was asked about
    variants: tuple[str, ...] = ()  # those that changed what it was asked
    forgotten: bool = False


TOPICS = ("goal", "found", "decided", "ruled out", "done", "open", "next")  # of a written story, in its order


class StoryLine(Struct, frozen=True):
    topic: str  # one of TOPICS
    text: str
    cites: tuple[str, ...]  # the refs of the steps that show it


class WrittenStory(Tagged, frozen=True, tag="story"):
    """A writer's account of the run so far, for the next cuts. It takes the place of the one before."""

    step: str  # the newest that the writer read
    position: int  # how many steps there were
    lines: tuple[StoryLine, ...]
    dropped: int = 0  # lines that their steps did not support
    forgotten: bool = False

    def standing(self, abandoned: Container[str]) -> list[StoryLine]:
        """Return the lines whose steps were not taken back."""
        return [line for line in self.lines if not any(ref in abandoned for ref in line.cites)]


Outline = list[int | str]  # the numbers of lines to take from the caller's own text, and lines of Clew's


class Short(Tagged, frozen=True, tag="short"):
    """What is sent in place of an oversized step, until the next cut. Here, secrets in it are masked."""

    step: str
    text: str
    arguments: list[str]  # one for each of the step's calls
    outlines: dict[str, Outline] | None = None  # if anything is masked: of each text that was shortened
    shadow: bool = False


class Edits(Tagged, frozen=True, tag="edits"):
    """What Clew has changed in a history whose provider signs reasoning, from here on."""

    digest: str = ""
    unsigned: int = 0  # so many of the run's first steps are sent without their reasoning
    shadow: bool = False


class Request(Tagged, frozen=True, tag="request"):
    """How a request was laid out. With the records before it, that gives back what was sent. Tokens are estimates."""

    step: str  # the newest
    head: int  # so many steps of the history were the task
    first: int  # and from this place in it on, the steps were sent
    history: int  # tokens, had all of it been sent
    sent: int
    opening: int  # of those, the tools, the lessons and the task, which a cut leaves in the provider's cache
    window: int | None = None
    cut: str = ""  # the ref of the one in force
    lessons: str = ""  # the ref of the dose
    apart: int = 0  # so many steps were a system prompt beside the messages, which the lessons cannot join
    withheld: tuple[str, ...] = ()  # notes on these steps that were not sent
    unsigned: int = 0  # so many of the run's first steps went without their reasoning
    shadow: bool = False


class Usage(Tagged, frozen=True, tag="usage"):
    """The provider's count for a request of a known size."""

    size: Size
    tokens: int
    cached: int = 0
    model: str | None = None
    truncated: bool = False  # too low to be the whole request


class Overflow(Tagged, frozen=True, tag="overflow"):
    """The provider refused a request that was made for `window`; `limit` is what it seems to take."""

    window: int | None
    limit: int
    model: str | None = None


class Finish(Tagged, frozen=True, tag="finish"):
    time: str
    success: bool | None = None


Record = (
    Start
    | Step
    | Rewrite
    | Cut
    | Note
    | ReminderRecord
    | Sequel
    | Item
    | Consultation
    | WrittenStory
    | Short
    | Edits
    | Request
    | Usage
    | Overflow
    | Finish
)

# These say what a model was sent. With `shadow`, they say what it would have been sent, and it saw none of that.
Sent = Cut | Note | ReminderRecord | Short | Edits | Request

FORGOTTEN = "[forgotten]"
Derived = Cut | Note | ReminderRecord | Item | Consultation | WrittenStory


def tombstone(step: Step) -> Step:
    """Return a step without its words. Its key stays, so that it is known when resent, and so do its call ids."""
    results = [ToolResult(part.call_id, FORGOTTEN) for part in step.parts if isinstance(part, ToolResult)]
    calls = [Call(call.id, "forgotten", "{}") for call in step.calls]
    parts = (results[0] if results else Text(FORGOTTEN), *calls)
    return Step(step.ref, step.role, parts, step.key, step.time, forgotten=True, reply_id=step.reply_id)


def blanked(record: Derived) -> Derived:
    """Return a record without its words. It keeps its number, and is never sent again."""
    if isinstance(record, Cut):
        return replace(record, ledger=FORGOTTEN, kept=[], passed_over=(), forgotten=True)
    if isinstance(record, WrittenStory):
        return replace(record, lines=(), forgotten=True)
    if isinstance(record, Consultation):
        return replace(record, reply="", about="", forgotten=True)
    if isinstance(record, ReminderRecord):
        record = replace(record, about="")
    if isinstance(record, Note):
        record = replace(record, reasons=())
    return replace(record, text=FORGOTTEN, cites=[], forgotten=True)
