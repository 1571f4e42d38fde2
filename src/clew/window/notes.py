"""What joins the newest message: opened steps, recalls, and at the start a brief."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest

from clew.ledger.voices import evidence, is_preamble
from clew.trace.records import Note
from clew.trace.step import PROMPT_ROLES, Step
from clew.window.layout import Layout
from clew.window.meter import Meter
from clew.window.opening import opened
from clew.window.questions import Question, questions
from clew.window.quoting import Quotation, block
from clew.window.recalling import Recaller

# Shares of the window.
RECALL_SHARE = 0.2
OPENED_SHARE = 0.25  # they were asked for by name
BRIEF_SHARE = 0.08
RECALL_LIMIT, BRIEF_LIMIT = 1200, 500  # tokens, however large the window
OPENED_LIMIT = 8000
_RECALLED = "Recalled from earlier steps, newest first. Where they disagree, the newer holds."
_BRIEF = "Earlier runs did related work. This is a record of them, not part of the task."


@dataclass(frozen=True)
class NoteWriter:
    recaller: Recaller
    meter: Meter
    window: float  # tokens for the messages
    archive: bool

    def write(self, layout: Layout, free: float, *, cut: bool) -> Note | None:
        """A note for the newest step in `free` tokens, if one is called for. An uncut run has nothing to recall."""
        newest = layout.steps[-1]
        if newest.role == "assistant" or newest.ref in layout.notes:
            return None
        if not (cut or self.archive):
            return None
        exchange = list(_since_reply(layout))[::-1]
        shown = self._opened(exchange, layout, free)
        limit = min(min(RECALL_SHARE * self.window, RECALL_LIMIT) + self.meter.count(_text(shown, [])), free)
        recalled: list[Quotation] = []
        for group in self._recalls(questions(exchange) if cut or newest.role == "user" else [], layout, cut):
            more = _joined(recalled, group)
            if self.meter.count(_text(shown, more)) > limit:
                break
            recalled = more
        text = _text(shown, recalled)
        if not (shown or recalled):
            return self._brief(layout, free) if self.archive and len(layout.steps) == layout.head else None
        if self.meter.count(text) > free:
            return None
        return self._note(newest, text, [item.ref for item in shown + recalled], "recall" if cut else "archive")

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

    def _opened(self, exchange: list[Step], layout: Layout, free: float) -> list[Quotation]:
        trace, traces = self.recaller.trace, self.recaller.earlier.traces

        def out_of_view(ref: str) -> Step | None:
            step = trace.steps.get(ref) or traces.step(ref)
            return step if step and ref not in layout.whole else None

        room = min(OPENED_SHARE * self.window, OPENED_LIMIT, 0.75 * free)
        return opened(exchange, trace.id, out_of_view, self.meter, room)

    def _brief(self, layout: Layout, free: float) -> Note | None:
        task = "\n".join(
            evidence(step.text) for step in layout.steps if step.role == "user" and not is_preamble(step.text)
        )
        limit, lines, refs = min(BRIEF_SHARE * self.window, BRIEF_LIMIT, free), [_BRIEF], []
        for ref, line in self.recaller.brief(task):
            if self.meter.count(block("note", "\n".join([*lines, line]))) > limit:
                break
            lines.append(line)
            refs.append(ref)
        return self._note(layout.steps[-1], block("note", "\n".join(lines)), refs, "brief") if len(refs) > 1 else None

    def _note(self, step: Step, text: str, cites: list[str], kind: str) -> Note:
        return Note(self.recaller.trace.next_ref("note"), step.ref, text, cites, kind)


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


def _text(shown: list[Quotation], recalled: list[Quotation]) -> str:
    newest_first = [item.text for item in sorted(recalled, key=lambda item: item.order, reverse=True)]
    return block("note", "\n".join([*(item.text for item in shown), *([_RECALLED] if recalled else []), *newest_first]))
