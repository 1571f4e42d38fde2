"""The cue for an agent that repeats itself without progress."""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise, takewhile

from clew.coach.cue import Advice, Cue, Intent, Situation, UserRequest, Verdict, quoted
from clew.coach.cues.unfinished import MEANT_TO_FAIL
from clew.ledger.english import any_of
from clew.ledger.reading import Attempt
from clew.store.records import ReminderRecord
from clew.words import ends

ROUNDS = 3  # twice is a second look
HARMLESS_ROUNDS = 4  # when nothing fails; agents often leave such a loop unaided after the third
WAITING_ROUNDS = 12  # when there is cause to wait; by then, what is awaited may have died
LONGEST_CYCLE = 3  # actions
FIXES = 3  # different ones, that all left the error as it was
REACH = 24  # attempts within which the rounds of one loop fall
OBSTINATE = 5  # rounds, after which a note has plainly not helped and the call itself draws a warning
JUDGED_AFTER = 3  # attempts

_TRIES_OUT = any_of(r"re-?appl\w+|temporar\w+|baseline|unrelated|pre-?existing|to (?:confirm|compare|verify)")
_WAITS = any_of(
    r"sleep|wait(?!,)\w*|poll\w*|watch|health\w*|ping|flak\w+|task output|bash output|tail|status|progress|logs|ps"
    r"|gh (?:run|pr checks)|still (?:running|going|building|starting)|not (?:yet|ready|finished|done)"
)
_UNDER_WAY = any_of(
    r"pending|queued|running|in.progress|processing|starting|waiting|not.ready"
    r"|(?:container|pod)?(?:creating|initiali[sz]ing)|provisioning|terminating",
    r"\d%",
)
_TRANSIENT = any_of(r"not.ready|starting up|try again|retry|rate.limit\w*|429|503")
_NOT_UP = any_of(
    r"refused|econnrefused|(?:failed to|could not|couldn't|cannot) connect|empty reply|connection reset|502"
)
_ASKS_TO_WAIT = any_of(
    r"wait (?:for|until|till)|poll|monitor|keep (?:checking|trying|an eye)|(?:me|us)(?: know)? (?:when|once)"
)
_MOVES_ON = {"next", "scroll", "click", "press", "key", "step", "pop", "roll"}
_LAUNCHES = {"start", "restart", "up", "-d", "--detach"}
Cycle = list[list[Attempt]]  # for each of its actions, the attempts that took it


class Circling(Cue):
    name = "circling"

    def __init__(self) -> None:
        self._asked_at = 0  # the position of the user's latest message
        self._asked_to_wait = False

    def hear(self, situation: Situation, request: UserRequest) -> None:
        self._asked_at = request.position
        self._asked_to_wait = not request.is_document and any(map(_ASKS_TO_WAIT.search, request.said))

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        recent = self._recent(situation)
        cycle = _cycle(recent, OBSTINATE)
        goes_on = cycle and any(action.identity == cycle[0][-1].action.identity for action in intent.actions)
        return (
            self._repetition(situation, cycle, recent) if goes_on and not _WAITS.search(intent.words[:2000]) else None
        )

    def after(self, situation: Situation) -> Iterator[Advice]:
        recent = self._recent(situation)
        if recent and situation.latest():
            cycle = _cycle(recent, ROUNDS) or _relapses(recent)
            if cycle and all(tries[-1].outcome.worked for tries in cycle):
                cycle = _cycle(recent, HARMLESS_ROUNDS)
            advice = _seesaw(recent) or (self._repetition(situation, cycle, recent) if cycle else _futile_fixes(recent))
            yield from filter(None, [advice])

    def judge(self, situation: Situation, reminder: ReminderRecord) -> Verdict | None:
        """Return "misfired" if doing just the same again gave something new, as it does for one who is waiting."""
        told = {one.action.identity: one for one in situation.ledger.attempts if one.ref in reminder.cites}
        later = situation.since(reminder.position)
        for number, attempt in enumerate(later[:JUDGED_AFTER]):
            if earlier := told.get(attempt.action.identity):
                return "borne out" if _same(attempt, earlier) else "heeded" if number else "misfired"
        return "heeded" if len(later) >= JUDGED_AFTER else None

    def _recent(self, situation: Situation) -> list[Attempt]:
        """Return the latest attempts since the user spoke, and since a cut that may have taken a result out of view."""
        trace, latest = situation.trace, islice(reversed(situation.ledger.attempts), REACH)
        recent = list(takewhile(lambda one: one.position > self._asked_at, latest))[::-1]
        if recent and recent[-1].action.looks and (trace.cut or len(trace.path) < len(trace.order)):
            first = trace.cut.first if trace.cut else None
            shown = takewhile(lambda step: step.ref != first, islice(reversed(trace.path), 4 * REACH))
            whole = {step.ref for step in shown if step.ref not in trace.shorts}
            return [one for one in recent if one.result.ref in whole]
        return recent

    def _repetition(self, situation: Situation, cycle: Cycle, recent: Sequence[Attempt]) -> Advice | None:
        latest = [tries[-1] for tries in cycle]
        streak = min((_streak(situation.ledger.attempts, attempt) for attempt in latest), key=len)
        if len(streak) < WAITING_ROUNDS and self._has_cause_to_wait(recent):
            return None
        what = " then ".join(quoted(one.action.description, 150 // len(cycle)) for one in latest)
        error = next((one.outcome.reason for one in latest if one.outcome.reason), "")
        result = f": {quoted(error, 90)}" if error else "."
        span = f"{len(streak)} times from [{streak[0].ref}] to [{latest[-1].ref}]"
        return Advice(
            f"repeats {sorted(one.action.description for one in latest)}",
            f"You have run {what} {span}, with the same result each time{result}",
            [streak[0].ref, *(one.ref for tries in cycle for one in tries)],
        )

    def _has_cause_to_wait(self, recent: Sequence[Attempt]) -> bool:
        """Return whether the user asked for a wait, or the agent is trying to reach what was only just started."""
        last = recent[-1]
        if not last.outcome.failed:
            return self._asked_to_wait and not last.action.changed
        ran = (command for one in recent if not one.outcome.failed for command in one.action.working)
        launched = any(command.then == "&" or not _LAUNCHES.isdisjoint(command.words) for command in ran)
        return bool(_NOT_UP.search(ends(last.output, 200))) and (self._asked_to_wait or launched)


def _same(one: Attempt, other: Attempt) -> bool:
    return one.action.identity == other.action.identity and one.answer == other.answer


def _streak(attempts: Sequence[Attempt], last: Attempt) -> list[Attempt]:
    """Return the latest tries at one action that all had the same result."""
    tries = (one for one in reversed(attempts) if one.action.identity == last.action.identity)
    return list(takewhile(lambda one: _same(one, last), tries))[::-1] or [last]


def _is_patient(attempt: Attempt) -> bool:
    """Return whether a call waits for something, or is of a kind that moves on each time."""
    action, failed = attempt.action, attempt.outcome.failed
    return bool(
        _WAITS.search(f"{' '.join(action.tool)} {action.given[:300].partition('|')[0]} {attempt.words[-300:]}")
        or (_TRANSIENT if failed else _UNDER_WAY).search(ends(attempt.output, 200))
        or (not failed and not _MOVES_ON.isdisjoint(action.tool))
    )


def _cycle(recent: Sequence[Attempt], rounds: int) -> Cycle:
    """Return the cycle of so many rounds in which the attempts end, if they do."""
    for period in range(1, LONGEST_CYCLE + 1):
        last = recent[-period * rounds :]
        if len(last) == period * rounds and all(map(_same, last, last[period:])):
            in_one_reply = len({one.ref for one in last}) < rounds
            return [] if in_one_reply or any(map(_is_patient, last)) else [list(last[i::period]) for i in range(period)]
    return []


def _relapses(recent: Sequence[Attempt]) -> Cycle:
    """Return one action that fails again and again, with nothing but looking in between."""
    last = recent[-1]
    idle = takewhile(lambda one: one.action.looks or _same(one, last), reversed(recent) if last.outcome.reason else ())
    tries = [one for one in idle if _same(one, last)][::-1]
    return [tries] if len(tries) > ROUNDS and not any(map(_is_patient, tries)) else []


def _futile_fixes(recent: Sequence[Attempt]) -> Advice | None:
    """Tell of one action that has failed in just the same way after each of several different changes."""
    last = recent[-1]
    purpose, error = last.action.purpose, last.outcome.reason
    if not error or MEANT_TO_FAIL.search(last.words):
        return None
    tries = [at for at, one in enumerate(recent) if one.action.purpose == purpose]
    tries = list(takewhile(lambda at: recent[at].outcome.reason == error, reversed(tries)))[::-1]
    between = [[one.action for one in recent[a + 1 : b + 1] if one.action.changes] for a, b in pairwise(tries)]
    if len({changes[-1].identity for changes in between if changes}) < FIXES:
        return None
    before, now = (one.output.lower() for one in (recent[tries[0]], last))
    if now.count("fail") + now.count("error") < before.count("fail") + before.count("error"):
        return None  # fewer things fail, though the same one is named first
    failures = [recent[at] for at in tries][-FIXES - 1 :]
    text = (
        f"{quoted(purpose, 90)} has failed {len(tries)} times {_refs(failures)} with "
        f"{quoted(error, 110)}. Different changes have left that error as it was."
    )
    return Advice(f"fails {purpose} {error}", text, [one.ref for one in failures])


def _seesaw(recent: Sequence[Attempt]) -> Advice | None:
    """Tell of an edit that was made, undone and made again. One undoing alone is an experiment."""
    last = recent[-1].action
    files = last.edits + last.writes
    if len(files) != 1 or recent[-1].outcome.failed or not last.added:
        return None
    edits = [one for one in recent if files[0] in one.action.changed and not one.outcome.failed]
    edits = edits[-3 if last.dropped else -4 :]
    if last.dropped:
        swaps = [(one.action.dropped, one.action.added) for one in edits]
        undone = len(swaps) == 3 and swaps[0] == swaps[1][::-1] == swaps[2]
    else:
        texts = [one.action.added for one in edits if one.action.writes]
        undone = len(texts) == 4 and texts[0] == texts[2] != texts[1] == texts[3]
    if not undone or any(MEANT_TO_FAIL.search(one.words) or _TRIES_OUT.search(one.words) for one in edits[1:]):
        return None
    text = f"Your edits of {quoted(files[0], 120)} undo each other {_refs(edits)}: it is again as it was at "
    return Advice(f"undoes {files[0]}", f"{text}[{edits[-3].ref}].", [one.ref for one in edits])


def _refs(attempts: Sequence[Attempt]) -> str:
    return f"from [{attempts[0].ref}] to [{attempts[-1].ref}]"
