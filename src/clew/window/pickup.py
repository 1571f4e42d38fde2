"""A ledger as a note, for work that is taken up again: in a new session, or after the agent's own compaction."""

import re
from collections.abc import Sequence
from itertools import dropwhile

from msgspec.structs import replace

from clew.ledger.asks import GOES_ON, continued, may_resume, read_ask, resumed
from clew.ledger.episode import goal_in, result_in, without_closings
from clew.ledger.speakers import block, evidence_in, is_from_user, own_words, voice
from clew.store.records import Note, Reason
from clew.store.refs import alias, run_of, short
from clew.store.step import Step
from clew.store.trace import Trace
from clew.times import local, timestamp
from clew.window.cut import compile_cut, is_just_compacted
from clew.window.layout import InView
from clew.window.meter import Meter
from clew.window.run_state import RunState, Sources
from clew.words import clip, quote

OPENING_STEPS = 12  # within which a run may still be at its greetings
LEDGER_SHARE, LEDGER_LIMIT = 0.25, 2200  # of the window, and tokens: another session's stays for the whole run
LEAST_LEDGER = 250  # tokens, under which a pointer says more
# A request is waiting. So a ledger is made of the latest steps, and of the asks and answers before them.
STEPS_READ, TURNS_READ = 400, 100
SESSIONS_FOLLOWED = 3  # each of which went on with the one before
POINTER_LENGTH = 200  # characters of each of its two lines
_LEDGER = (
    "These steps are another session's ({run}), as it stood on {date}. The user seems to go on with its work. "
    "Files may have changed since.{partial}"
)
_COMPACTED = "Your summary stands in for the earlier steps of this run."
_PARTIAL = " Of the steps before {ref}, it covers only the asks and answers."
_POINTER = "In case the user means the work of another session, {run} of {date}, this is how it ended:"


def with_earlier_session(note: Note | None, sources: Sources, meter: Meter, free: float, window: float) -> Note | None:
    """Return the note for the newest step, in `free` tokens, with the session that a first prompt goes on with."""
    trace, earlier = sources.trace, sources.earlier
    prompt = _first_prompt(trace) if sources.archive else ""
    if not (may_resume(prompt) and (found := resumed(prompt, earlier.sessions(trace.lineage)))):
        return note
    if not (steps := _steps_from(sources, found.run)):
        return note
    # A brief of that session alone would only repeat a little of its ledger.
    kept = None if note and note.kind == "brief" and set(map(run_of, note.cites)) == {found.run} else note
    room = _room(kept, meter, free, window)
    about = {"run": alias(found.run), "date": str(local(max(timestamp(steps[-1].time), 0)).date())}
    is_ledger = found.is_sure and room >= LEAST_LEDGER
    text, cites = _ledger(sources, steps, about, meter, room) if is_ledger else _pointer(steps, about)
    if not cites or meter.count(text) > room or (note and not found.is_sure):
        return note
    asks = [step for step in steps if run_of(step.ref) == found.run and is_from_user(step)] or steps
    task = next((ask for ask in reversed(asks) if read_ask(evidence_in(ask)).subject), asks[-1])
    reason = Reason(task.ref, GOES_ON if found.is_sure else "the prompt may go on with that session")
    return _joined(kept, trace, text, cites, "brief", reason)


def with_own_ledger(
    note: Note | None, sources: Sources, view: InView, meter: Meter, free: float, window: float
) -> Note | None:
    """Return the note for the newest step, with the run's ledger if the agent has just compacted its own history."""
    trace = sources.trace
    if not is_just_compacted(trace):
        return note
    sources.state.catch_up(trace)
    text = compile_cut(sources, view, meter, _room(note, meter, free, window), opening=_COMPACTED).ledger
    return _joined(note, trace, text, _cites(text, sources), "ledger") if text else note


def _room(note: Note | None, meter: Meter, free: float, window: float) -> float:
    return min(free - meter.count(f"{note.text}\n" if note else ""), LEDGER_SHARE * window, LEDGER_LIMIT)


def _joined(note: Note | None, trace: Trace, text: str, cites: list[str], kind: str, *reasons: Reason) -> Note:
    note = note or Note(trace.next_ref("note"), trace.path[-1].ref, "", [])
    text = f"{note.text}\n{text}".lstrip()
    return replace(note, text=text, cites=[*note.cites, *cites], kind=kind, reasons=(*note.reasons, *reasons))


def _first_prompt(trace: Trace) -> str:
    """Return the newest prompt, if nothing but greetings came before it."""
    steps = trace.order
    if len(steps) > OPENING_STEPS or any(step.calls for step in steps) or continued(trace):
        return ""
    asked = list(dropwhile(lambda step: not is_from_user(step) or read_ask(evidence_in(step)).is_idle, steps))
    is_answered = any(step.role == "assistant" for step in asked)
    return "" if is_answered else "\n".join(map(own_words, filter(is_from_user, asked))).strip()


def _steps_from(sources: Sources, run: str) -> list[Step]:
    """Return a session's steps, after those of the sessions that it went on with."""
    steps: dict[str, Step] = {}
    for _ in range(SESSIONS_FOLLOWED):
        if not run or not (trace := sources.earlier.trace(run)):
            break
        standing = (step for step in trace.order if step.ref not in trace.abandoned and not step.forgotten)
        # Its system prompt, and what its agent put ahead of the task, are not this session's.
        own = [step for step in standing if voice(step) != "user" or is_from_user(step)]
        steps = {step.ref: step for step in without_closings(own)} | steps
        run = run_of(continued(trace))
    return list(steps.values())


def _ledger(
    sources: Sources, steps: Sequence[Step], about: dict[str, str], meter: Meter, room: float
) -> tuple[str, list[str]]:
    older, latest = steps[:-STEPS_READ], steps[-STEPS_READ:]
    turns = [step for step in older if voice(step) != "tool" and not step.calls]
    trace, state = Trace(sources.earlier.store, run_of(steps[-1].ref)), RunState()
    trace.take([*turns[:1], *turns[1:][-TURNS_READ:], *latest])
    state.catch_up(trace, final=True)
    opening = _LEDGER.format(**about, partial=_PARTIAL.format(ref=short(latest[0].ref)) if older else "")
    view = InView(trace.path, 0, len(trace.path))
    other = sources._replace(trace=trace, state=state)
    text = compile_cut(other, view, meter, room, opening=opening).ledger
    return text, _cites(text, other)


def _cites(ledger: str, sources: Sources) -> list[str]:
    """Return the steps that a ledger draws on. Forgetting goes by them, and its list of files names none."""
    changes = set(sources.state.ledger.changed_files.values())
    shown = set(re.findall(r":(\d+)\b", ledger))  # a run's id may be spelt in any way
    steps = (step.ref for step in sources.trace.order if ledger)
    return [ref for ref in steps if ref in changes or (ref.rpartition(":")[2] in shown and short(ref) in ledger)]


def _pointer(steps: Sequence[Step], about: dict[str, str]) -> tuple[str, list[str]]:
    ends = [(label, line) for label, line in (("Goal", goal_in(steps)), ("Result", result_in(steps))) if line]
    said = (quote(f"{label}: {clip(line.text, POINTER_LENGTH)} [{short(line.ref)}]") for label, line in ends)
    return block("note", "\n".join([_POINTER.format(**about), *said])), [line.ref for _, line in ends]
