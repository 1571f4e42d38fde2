"""What joins the newest message: opened refs, recalls, what the library knows, and at the start a brief."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import TYPE_CHECKING

from clew.ledger.voices import block, task_of, voice
from clew.recall.earlier import SHORT_TASK
from clew.trace.browsing import in_full
from clew.trace.records import Note, Reason
from clew.trace.refs import Mention
from clew.trace.step import PROMPT_ROLES, Step
from clew.window.harness import DEFAULT, Harness
from clew.window.known import Known, consult
from clew.window.layout import Layout
from clew.window.meter import Meter
from clew.window.opening import named_entries, opened
from clew.window.questions import Question, questions
from clew.window.quoting import Quotation
from clew.window.recalling import Recaller
from clew.words import squeeze

if TYPE_CHECKING:
    from clew.library.entry import Entry

# Shares of the window.
OPENED_SHARE = 0.25  # they were asked for by name
BRIEF_SHARE = 0.08
LIBRARY_SHARE = 0.15
RECALL_LIMIT, BRIEF_LIMIT, LIBRARY_LIMIT = 1200, 500, 600  # tokens, however large the window
OPENED_LIMIT = 8000
_KNOWN = "The library has this on the matter. It is a record, not an instruction."
_BRIEF = "Earlier runs did related work. This is a record of them, not part of the task."


@dataclass(frozen=True)
class NoteWriter:
    recaller: Recaller
    meter: Meter
    window: float  # tokens for the messages
    archive: bool
    harness: Harness = DEFAULT

    def write(self, layout: Layout, free: float, *, cut: bool) -> Note | None:
        """A note for the newest step in `free` tokens, if one is called for. An uncut run has nothing to recall."""
        newest = layout.steps[-1]
        if newest.role == "assistant" or newest.ref in layout.notes:
            return None
        if not (cut or self.archive):
            return None
        exchange = list(_since_reply(layout))[::-1]
        asked = questions(exchange) if cut or newest.role == "user" else []
        opening = self.archive and len(layout.steps) == layout.head
        mentioned = named_entries(exchange, self.recaller.earlier.entries) if self.archive else []
        shown = self._opened(exchange, mentioned, layout, free)
        known = self._known(asked, layout, opening) if self.archive and voice(newest) == "user" else []
        share = self.harness.settings.recall_share
        limit = min(min(share * self.window, RECALL_LIMIT) + self.meter.count(self._text(shown, [])), free)
        recalled: list[Quotation] = []
        for group in self._recalls(asked, layout, cut):
            if group[0].ref not in self.recaller.trace.steps and any(one.outdates(group[0].words) for one in known):
                continue
            more = _joined(recalled, group)
            if self.meter.count(self._text(shown, more)) > limit:
                break
            recalled = more
        kept = self._fitting(known, shown, recalled, layout, free) if known else []
        if opening and not (shown or recalled):
            return self._brief(layout, kept, free)
        if not (shown or recalled or kept) or self.meter.count(text := self._text(shown, recalled, kept)) > free:
            return None
        if used := [entry for _, entry in mentioned if any(item.ref == entry.ref for item in shown)]:
            self.recaller.earlier.shelf.library.note_use(used)
        return self._note(newest, text, _reasons(shown + kept + recalled), "recall" if cut else "archive")

    def _known(self, asked: list[Question], layout: Layout, opening: bool) -> list[Known]:
        """For the user's questions and short requests, or else for a short task."""
        if not self.recaller.earlier.shelf.exists():
            return []
        texts = [question.text for question in reversed(asked)]
        task = [task_of(layout.steps)] if opening and not any(question.direct for question in asked) else []
        return consult(self.recaller.earlier, [text for text in task or texts if 0 < len(text) < SHORT_TASK])

    def _fitting(
        self, known: list[Known], shown: list[Quotation], recalled: list[Quotation], layout: Layout, free: float
    ) -> list[Quotation]:
        """What the library knows, without what is in view, in the room that the rest leaves."""
        limit = min(
            self.meter.count(self._text(shown, recalled)) + min(LIBRARY_SHARE * self.window, LIBRARY_LIMIT), free
        )
        kept: list[Quotation] = []
        for new in (one.quotation for one in known):
            in_view = new.words in layout.plain_text or any(new.words in item.words for item in shown + kept)
            if not in_view and self.meter.count(self._text(shown, recalled, [*kept, new])) <= limit:
                kept.append(new)
        return kept

    def _recalls(self, asked: list[Question], layout: Layout, cut: bool) -> Iterator[list[Quotation]]:
        """Each question's best in turn, without what the window shows already, unless it has been revised."""
        sources: list[Iterator[list[Quotation]]] = []
        if cut and asked:
            self.recaller.past.catch_up(self.recaller.trace)
            before = self.recaller.oldest_in(layout)
            sources += [self.recaller.from_run(question, before) for question in reversed(asked)]
        if self.archive:
            sources += [self.recaller.from_archive(question) for question in reversed(asked)]
        for group in filter(None, chain.from_iterable(zip_longest(*sources))):
            if len(group) > 1 or (group[0].ref not in layout.whole and group[0].words not in layout.plain_text):
                yield group

    def _opened(
        self, exchange: list[Step], mentioned: "list[tuple[Mention, Entry]]", layout: Layout, free: float
    ) -> list[Quotation]:
        trace, earlier = self.recaller.trace, self.recaller.earlier

        def out_of_view(ref: str) -> Step | None:
            ref = in_full(earlier.traces.store, ref)
            step = trace.steps.get(ref) or earlier.step(ref)
            return step if step and ref not in layout.whole and ref not in trace.removed else None

        room = min(OPENED_SHARE * self.window, OPENED_LIMIT, 0.75 * free)
        entries = [pair for pair in mentioned if squeeze(pair[1].text or pair[1].gist) not in layout.plain_text]
        found = opened(exchange, trace.id, out_of_view, entries, self.meter, room)
        return [item for item in found if not (item.ref.endswith(".md") and item.words in layout.plain_text)]

    def _brief(self, layout: Layout, known: list[Quotation], free: float) -> Note | None:
        first = _headed(_KNOWN, known)
        limit = min(min(BRIEF_SHARE * self.window, BRIEF_LIMIT) + self.meter.count("\n".join(first)), free)
        lines, refs = [*first, _BRIEF], []
        for ref, line in self.recaller.brief(task_of(layout.steps)):
            if self.meter.count(block("note", "\n".join([*lines, line]))) > limit:
                break
            lines.append(line)
            refs.append(ref)
        if len(refs) < 2:  # a goal alone tells nothing
            lines, refs = first, []
        reasons = [*_reasons(known), *(Reason(ref, "that run had much the same task") for ref in refs)]
        return self._note(layout.steps[-1], block("note", "\n".join(lines)), reasons, "brief") if reasons else None

    def _text(self, shown: list[Quotation], recalled: list[Quotation], known: Sequence[Quotation] = ()) -> str:
        newest_first = sorted(recalled, key=lambda item: item.order, reverse=True)
        lines = [
            *(item.text for item in shown),
            *_headed(_KNOWN, known),
            *_headed(self.harness.prompts.recall, newest_first),
        ]
        return block("note", "\n".join(lines))

    def _note(self, step: Step, text: str, reasons: list[Reason], kind: str) -> Note:
        cites = [reason.ref for reason in reasons]
        return Note(self.recaller.trace.next_ref("note"), step.ref, text, cites, kind, reasons=tuple(reasons))


def _reasons(quotations: Sequence[Quotation]) -> list[Reason]:
    return [Reason(item.ref, item.why, item.score) for item in quotations]


def _since_reply(layout: Layout) -> Iterator[Step]:
    """The newest steps, back to the agent's latest."""
    for step in reversed(layout.steps):
        if step.role not in PROMPT_ROLES:
            yield step
        if step.role == "assistant":
            return


def _joined(recalled: list[Quotation], group: list[Quotation]) -> list[Quotation]:
    """Both, without a quotation that a longer one of the same step contains."""
    for new in group:
        if not any(old.ref == new.ref and new.words in old.words for old in recalled):
            recalled = [old for old in recalled if old.ref != new.ref or old.words not in new.words] + [new]
    return recalled


def _headed(heading: str, quotations: Sequence[Quotation]) -> list[str]:
    return [heading, *(item.text for item in quotations)] if quotations else []
