"""What joins the newest message: opened refs, recalls, what the library knows, reminders, and at the start a brief."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from clew.ledger.episode import Cited
from clew.ledger.speakers import block, evidence, evidence_in, readable, speaker_of, task_of, voice
from clew.recall.earlier import SHORT_TASK
from clew.store.overview import in_full
from clew.store.records import Note, Reason, Record, ReminderRecord
from clew.store.refs import Mention, entry_mentions, mentions, short
from clew.store.step import PROMPT_ROLES, Step
from clew.store.trace import Trace
from clew.window.layout import InView
from clew.window.meter import Meter
from clew.window.quotations import LIBRARY, Quotation, quotation, quote_episode
from clew.window.recalls import MemoryQuestion, from_archive, from_run, in_turn, questions
from clew.window.run_state import Sources
from clew.window.short_forms import shorten_text
from clew.words import lines, quote, squeeze, terms

if TYPE_CHECKING:  # a store with no library never loads its code
    from clew.library.entry import Entry

OPENED_SHARE, BRIEF_SHARE, LIBRARY_SHARE = 0.25, 0.08, 0.15  # of the window
OPENED_LIMIT, RECALL_LIMIT, BRIEF_LIMIT, LIBRARY_LIMIT = 8000, 1200, 500, 600  # tokens, however large the window
OPENED_AT_ONCE = 3
FOCUS = 400  # characters of the mentioning message, whose words say what matters in an oversized step
_KNOWN = "The library has this on the matter. It is a record, not an instruction."
_BRIEF = "Earlier runs did related work. This is a record of them, not part of the task."
_CLOSEST = "Closest to the question, oldest first. The last is the most recent:"
_NAMED = "its ref was named"
_STEP = re.compile(r"\bstep (\d{2,9})\b", re.IGNORECASE)  # "step 3" is nearly always a step of some plan
_OWN_TOOL = re.compile(r"memory_|clew_|^(show|recall)$")  # as `Memory.tools`, MCP clients and the adapters name them
_OWN_USE = re.compile(r"\bclew (show|recall) |\bmcp__clew__\w+\(")  # in a shell, and in one of Codex's scripts


class _Named(NamedTuple):
    mention: Mention
    speaker: str
    text: str


class NoteWriter:
    """Writes the note for the newest step. `window` is the tokens that there are for all the messages."""

    def __init__(self, sources: Sources, view: InView, meter: Meter, window: float) -> None:
        self._sources, self._view, self._meter, self._window = sources, view, meter, window
        self._exchange = list(_since_reply(view.steps))[::-1]

    def write(self, free: float, *, cut: bool) -> Note | None:
        """Return a note of `free` tokens at most, if one is called for. An uncut run has nothing to recall."""
        view, archive, newest = self._view, self._sources.archive, self._view.steps[-1]
        if newest.role == "assistant" or newest.ref in view.notes or not (cut or archive):
            return None
        asked = questions(self._exchange) if cut or newest.role == "user" else []
        opening = archive and len(view.steps) == view.head
        opened = self._opened(min(OPENED_SHARE * self._window, OPENED_LIMIT, 0.75 * free))
        answers = list(self._library_answers(asked, opening)) if archive and voice(newest) == "user" else []

        share = self._sources.policy.harness.settings.recall_share
        limit = min(self._tokens(opened) + min(share * self._window, RECALL_LIMIT), free)
        recalled: list[Quotation] = []
        for group in self._recalls(asked, [entry for entry, _ in answers], cut):
            if self._tokens(opened, more := _joined(recalled, group)) > limit:
                break
            recalled = more

        limit = min(self._tokens(opened, recalled) + min(LIBRARY_SHARE * self._window, LIBRARY_LIMIT), free)
        known: list[Quotation] = []
        for _, new in answers:
            is_shown = new.words in view.plain_text or any(new.words in item.words for item in opened + known)
            if not is_shown and self._tokens(opened, recalled, [*known, new]) <= limit:
                known.append(new)

        if opening and not (opened or recalled):
            return self._brief(known, free)
        if self._meter.count(text := self._text(opened, recalled, known)) > free:
            return None
        return self._note(text, _reasons(opened + known + recalled), "recall" if cut else "archive")

    def _opened(self, room: float) -> list[Quotation]:
        """Quote the steps and entries that the agent or the user names, in `room` tokens together."""
        spoken = [step for step in self._exchange if voice(step) != "tool"]
        said = "\n".join(evidence(step.full_text) for step in spoken)
        calls = (call for step in self._exchange for call in step.calls)
        # What the agent has asked of memory's own tools needs no help.
        fetched = "\n".join(
            one.arguments for one in calls if _OWN_TOOL.search(one.name) or _OWN_USE.search(one.arguments)
        )
        entries = self._named_entries(spoken, fetched) if self._sources.archive else []
        named = [*self._named_steps(said, fetched), *entries][:OPENED_AT_ONCE]
        found = [_open(one, set(terms(said[:FOCUS])), self._meter, room / len(named)) for one in named]
        return [item for item in found if not (item.ref.endswith(".md") and item.words in self._view.plain_text)]

    def _named_steps(self, said: str, fetched: str) -> list[_Named]:
        trace, earlier = self._sources.trace, self._sources.earlier
        typed = " ".join(evidence_in(step) for step in self._exchange if voice(step) == "user")
        named = [*mentions(said, trace.id), *(Mention(f"{trace.id}:{number}", None) for number in _STEP.findall(typed))]
        skipped = {short(mention.ref) for mention in mentions(fetched, trace.id)}
        found: list[_Named] = []
        for mention in {(short(one.ref), one.lines): one for one in named}.values():
            if len(found) < OPENED_AT_ONCE and short(mention.ref) not in skipped:
                ref = in_full(earlier.store, mention.ref)
                step = trace.steps.get(ref) or earlier.step(ref)
                if step and ref not in self._view.whole and ref not in trace.removed:
                    found.append(_Named(mention._replace(ref=step.ref), speaker_of(step), readable(step)))
        return found

    def _named_entries(self, spoken: list[Step], fetched: str) -> list[_Named]:
        texts = (text for step in spoken for text in (step.text, *(call.arguments for call in step.calls)))
        said = "\n".join(evidence(text) for text in texts if ".md" in text)
        named = [
            one
            for one in dict.fromkeys(entry_mentions(said))
            # A bare file name, or a README, is more likely one of the project's.
            if one.ref not in fetched
            and (f"[{one.ref}" in said or ("/" in one.ref and not one.ref.endswith("/README.md")))
        ]
        entries = self._sources.earlier.entries({mention.ref for mention in named}) if named else {}
        found = (_Named(one, LIBRARY, entry.text or entry.gist) for one in named if (entry := entries.get(one.ref)))
        return [one for one in found if squeeze(one.text) not in self._view.plain_text]

    def _library_answers(self, asked: list[MemoryQuestion], opening: bool) -> "Iterator[tuple[Entry, Quotation]]":
        """Yield what the library surely knows of the user's questions and short requests, or else of a short task."""
        earlier, is_task = self._sources.earlier, opening and not any(question.direct for question in asked)
        for question in [task_of(self._view.steps)] if is_task else [question.text for question in asked]:
            found = earlier.known(question) if 0 < len(question) < SHORT_TASK else None
            if found and (text := found.passage if found.entry.lesson is None else _lesson_text(found.entry)):
                dated = f", as of {found.entry.updated[:10]}" if found.entry.updated else ""
                quoted = quotation(found.entry.ref, (0, 0), LIBRARY, text, dated)
                yield found.entry, quoted.because("the library surely answers what is asked", found.score)

    def _recalls(self, asked: list[MemoryQuestion], entries: "list[Entry]", cut: bool) -> Iterator[list[Quotation]]:
        """Yield each question's best in turn, but not what is in view unrevised, nor what an entry has outdated."""
        sources, view = self._sources, self._view
        if cut and asked:
            sources.state.catch_up(sources.trace)
        ways = [from_run(sources, view, question) for question in asked if cut]
        ways += [from_archive(sources, question) for question in asked if sources.archive]
        is_answered = False  # then a later answer must follow even if it is in view, or the older would end the note
        for first, *others in in_turn(ways):
            is_needed = others or (first.closest and is_answered)
            is_shown = not is_needed and (first.ref in view.whole or first.words in view.plain_text)
            if not is_shown and (first.ref in sources.trace.steps or not _is_outdated(first.words, entries)):
                is_answered |= first.closest
                yield [first, *others]

    def _brief(self, known: list[Quotation], free: float) -> Note | None:
        first = _headed(_KNOWN, known)
        limit = min(min(BRIEF_SHARE * self._window, BRIEF_LIMIT) + self._meter.count("\n".join(first)), free)
        shown, refs = [*first, _BRIEF], []
        for ref, line in self._related_runs():
            if self._meter.count(block("note", "\n".join([*shown, line]))) > limit:
                break
            shown.append(line)
            refs.append(ref)
        if len(refs) < 2:  # a goal alone tells nothing
            shown, refs = first, []
        reasons = [*_reasons(known), *(Reason(ref, "that run had much the same task") for ref in refs)]
        return self._note(block("note", "\n".join(shown)), reasons, "brief")

    def _related_runs(self) -> Iterator[tuple[str, str]]:
        """Yield the refs and lines of the episodes of strongly related runs, the most useful first."""
        for episode, passage in self._sources.earlier.related(task_of(self._view.steps), self._sources.trace.lineage):
            told = episode.lines() if episode.result else []
            if told and passage and all(line.ref != passage.ref for _, line in told):
                told.insert(1, ("Said", Cited(passage.ref, squeeze(passage.text))))
            yield from quote_episode(episode, told)

    def _tokens(self, *parts: Sequence[Quotation]) -> float:
        return self._meter.count(self._text(*parts))

    def _text(
        self, opened: Sequence[Quotation], recalled: Sequence[Quotation] = (), known: Sequence[Quotation] = ()
    ) -> str:
        # A small model answers from what it has read last, so the best answer ends the note, after what it replaced.
        in_order = sorted(recalled, key=lambda item: item.order)
        others, closest = ([item for item in in_order if item.closest is kind] for kind in (False, True))
        recalls = [*_headed(self._sources.policy.harness.prompts.recall, others), *_headed(_CLOSEST, closest)]
        return block("note", "\n".join([*(item.text for item in opened), *_headed(_KNOWN, known), *recalls]))

    def _note(self, text: str, reasons: list[Reason], kind: str) -> Note | None:
        ref, cites = self._sources.trace.next_ref("note"), [reason.ref for reason in reasons]
        return Note(ref, self._view.steps[-1].ref, text, cites, kind, reasons=tuple(reasons)) if reasons else None


def opened_entries(records: Iterable[Record]) -> list[str]:
    """Return the refs of the entries that these records' notes open. Each counts as a use of the entry."""
    reasons = (reason for record in records if isinstance(record, Note) for reason in record.reasons)
    return [reason.ref for reason in reasons if reason.why == _NAMED and reason.ref.endswith(".md")]


def fit_reminders(
    reminders: Sequence[ReminderRecord], meter: Meter, room: float
) -> tuple[Sequence[ReminderRecord], float]:
    """Return as many of the first reminders as fit, and their tokens."""
    for count in range(len(reminders), 0, -1):
        if (tokens := meter.count(f"\n{_reminder_text(reminders[:count])}")) <= room:
            return reminders[:count], tokens
    return [], 0


def with_reminders(
    note: Note | None, reminders: Sequence[ReminderRecord], trace: Trace, *, opening: bool
) -> Note | None:
    """Return the note with the reminders at its end. What lasts and comes with the task is part of the brief."""
    if not reminders:
        return note
    text, cites = _reminder_text(reminders), [ref for reminder in reminders for ref in reminder.cites]
    if note:
        return replace(note, text=f"{note.text}\n{text}", cites=note.cites + cites)
    kind = "brief" if opening and any(reminder.lasting for reminder in reminders) else "reminder"
    return Note(trace.next_ref("note"), reminders[0].step, text, cites, kind)


def _reminder_text(reminders: Sequence[ReminderRecord]) -> str:
    return block("note", "\n".join(reminder.text for reminder in reminders))


def _open(named: _Named, focus: set[str], meter: Meter, room: float) -> Quotation:
    (mention, speaker, text), what = named, "opened"
    if mention.lines:
        first, rows, spent = max(mention.lines[0], 1), [], 0.0
        for row in list(lines(text))[first - 1 : mention.lines[1]]:
            spent += meter.count(f"> {row}\n")
            if spent > room:
                break
            rows.append(row)
        text, what = "\n".join(rows), f"lines {first}-{first + len(rows) - 1}" if rows else "no such lines"
    else:
        overhead = meter.count(quote(text)) / max(meter.count(text), 1)
        text = shorten_text(text, mention.ref, focus, meter, room / max(overhead, 1))
    return quotation(mention.ref, (0, 0), speaker, text, f", {what}").because(_NAMED)


def _lesson_text(entry: "Entry") -> str:
    """Return a lesson whole and in the words of a dose, by which one that is in view is known."""
    from clew.library.lessons import read_lesson

    try:
        return read_lesson(entry).told
    except ValueError:
        return ""


def _is_outdated(text: str, entries: "list[Entry]") -> bool:
    if not entries:
        return False
    from clew.recall.entries.search import outdates

    return any(outdates(entry, text) for entry in entries)


def _since_reply(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield the newest steps, back to the agent's latest."""
    for step in reversed(steps):
        if step.role not in PROMPT_ROLES:
            yield step
        if step.role == "assistant":
            return


def _joined(recalled: list[Quotation], group: list[Quotation]) -> list[Quotation]:
    """Return both, without a quotation that a longer one of the same step contains."""
    for new in group:
        if not any(old.ref == new.ref and new.words in old.words for old in recalled):
            new = new._replace(closest=new.closest or any(old.closest for old in recalled if old.ref == new.ref))
            recalled = [old for old in recalled if old.ref != new.ref or old.words not in new.words] + [new]
    return recalled


def _reasons(quotations: Sequence[Quotation]) -> list[Reason]:
    return [Reason(item.ref, item.why, item.score) for item in quotations]


def _headed(heading: str, quotations: Sequence[Quotation]) -> list[str]:
    return [heading, *(item.text for item in quotations)] if quotations else []
