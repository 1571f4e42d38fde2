"""The cue for an agent that repeats itself without progress."""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

from clew.bounded import keep_latest
from clew.coach.cue import Advice, Intent, Situation, Verdict
from clew.coach.cues.unfinished import MEANT_TO_FAIL, failure_of
from clew.coach.requests import UserRequest
from clew.coach.turns import CallTurn, Conduct, action_of, quoted
from clew.ledger.english import any_of
from clew.ledger.shell import commands
from clew.store.records import Reminder
from clew.words import ends

WAITS = any_of(
    r"sleep|wait(?!,)\w*|poll\w*|watch|health\w*|ping|flak\w+|task output|bash output|tail|status|progress|logs|ps"
    r"|gh (?:run|pr checks)|still (?:running|going|building|starting)|not (?:yet|ready|finished|done)"
)
_UNDER_WAY = any_of(
    r"pending|queued|running|in.progress|processing|starting|waiting|not.ready"
    r"|(?:container|pod)?(?:creating|initiali[sz]ing)|provisioning|terminating",
    r"\d%",
)
_PASSING = any_of(r"not.ready|starting up|try again|retry|rate.limit\w*|429|503")
_NOT_UP = any_of(
    r"refused|econnrefused|(?:failed to|could not|couldn't|cannot) connect|empty reply|connection reset|502"
)
_ASKS_TO_WAIT = any_of(
    r"wait (?:for|until|till)|poll|monitor|keep (?:checking|trying|an eye)|(?:me|us)(?: know)? (?:when|once)"
)
_MOVES_ON = {"next", "scroll", "click", "press", "key", "step", "pop", "roll"}
_LAUNCHES = {"start", "restart", "up", "-d", "--detach"}


def is_patient(turn: CallTurn) -> bool:
    """It waits for something, or is of a kind that moves on each time."""
    effect, result = turn.effect, turn.attempt.result.text
    return bool(
        WAITS.search(f"{' '.join(effect.tool)} {effect.given[:300].partition('|')[0]} {turn.words[-300:]}")
        or (_PASSING if turn.failed else _UNDER_WAY).search(ends(result, 200))
        or (not turn.failed and not _MOVES_ON.isdisjoint(effect.tool))
    )


def has_cause_to_wait(turns: Sequence[CallTurn], request: UserRequest | None) -> bool:
    """The user asked for a wait, or the latest turn knocks at something that was only just started."""
    last = turns[-1]
    asked = request is not None and not request.is_document and any(map(_ASKS_TO_WAIT.search, request.said))
    if not last.failed:
        return asked and not last.effect.changed
    return bool(_NOT_UP.search(ends(last.attempt.result.text, 200))) and (asked or any(map(_launches, turns)))


def _launches(turn: CallTurn) -> bool:
    script = commands(turn.effect.given) if turn.effect.commands and not turn.failed else []
    return any(one.then == "&" or not _LAUNCHES.isdisjoint(one.words) for one in script)


ROUNDS = 3  # twice is a second look
HARMLESS_ROUNDS = 4  # when nothing fails; agents often leave such a loop unaided after the third
WAITING_ROUNDS = 12  # when there is cause to wait; by then, what is awaited may have died
LONGEST_CYCLE = 3  # actions
FIXES = 3  # different ones, that all left the error as it was
REACH = 24  # turns within which the rounds of one loop fall
OBSTINATE = 5  # rounds, after which a note has plainly not helped and the call itself draws a warning
JUDGED_AFTER = 3  # turns

_TRIES_OUT = any_of(r"re-?appl\w+|temporar\w+|baseline|unrelated|pre-?existing|to (?:confirm|compare|verify)")


class _Streak(NamedTuple):
    """Of one action with one outcome. It may reach back beyond the turns that are kept."""

    first: str  # a ref
    rounds: int
    last: CallTurn


class Circling:
    name = "circling"

    def __init__(self, conduct: Conduct) -> None:
        self._conduct = conduct
        self._streaks: dict[int, _Streak] = {}  # by action, the latest last
        conduct.on_turn.add(self._count)

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        turns = self._stretch(situation)
        cycle = _cycle(turns, OBSTINATE)
        if cycle and not WAITS.search(intent.words[:2000]):
            chosen = {action_of(effect) for effect in self._conduct.effects(intent)}
            return self._repetition(cycle, turns) if cycle[0][-1].action in chosen else None
        return None

    def after(self, situation: Situation) -> Iterator[Advice]:
        turns = self._stretch(situation)
        if turns and self._conduct.latest():
            cycle = _cycle(turns, ROUNDS) or _relapses(turns)
            if cycle and not any(tries[-1].failed for tries in cycle):
                cycle = _cycle(turns, HARMLESS_ROUNDS)
            if advice := _seesaw(turns) or (self._repetition(cycle, turns) if cycle else _futile_fixes(turns)):
                yield advice

    def judge(self, situation: Situation, reminder: Reminder) -> Verdict | None:
        """It misfired if doing just the same again gave something new, as it does for one who is waiting."""
        self._conduct.catch_up(situation)
        told = {turn.action: turn.outcome for turn in self._conduct.turns if turn.ref in reminder.cites}
        later = self._conduct.since(reminder)
        for number, turn in enumerate(later[:JUDGED_AFTER]):
            if turn.action in told:
                if turn.outcome == told[turn.action]:
                    return "borne out"
                return "heeded" if number else "misfired"
        return "heeded" if len(later) >= JUDGED_AFTER else None

    def _count(self, turn: CallTurn) -> None:
        old = self._streaks.get(turn.action)
        first, rounds = (old.first, old.rounds) if old and _same(old.last, turn) else (turn.ref, 0)
        keep_latest(self._streaks, turn.action, _Streak(first, rounds + 1, turn), REACH)

    def _repetition(self, cycle: list[list[CallTurn]], turns: Sequence[CallTurn]) -> Advice | None:
        latest = [tries[-1] for tries in cycle]
        first, rounds, _ = min((self._streaks[turn.action] for turn in latest), key=lambda streak: streak.rounds)
        if rounds < WAITING_ROUNDS and has_cause_to_wait(turns, self._conduct.request):
            return None
        what = " then ".join(quoted(turn.description, 150 // len(cycle)) for turn in latest)
        error = next((reason for turn in latest if (reason := turn.attempt.reason)), "")
        result = f": {quoted(error, 90)}" if error else "."
        span = f"{rounds} times from [{first}] to [{latest[-1].ref}]"
        return Advice(
            f"repeats {sorted(turn.description for turn in latest)}",
            f"You have run {what} {span}, with the same result each time{result}",
            [first, *(turn.ref for tries in cycle for turn in tries)],
        )

    def _stretch(self, situation: Situation) -> list[CallTurn]:
        """The latest turns since the user spoke, and since a cut that may have taken a result out of view."""
        conduct, cut = self._conduct, situation.trace.cut
        conduct.catch_up(situation)
        start = conduct.request.position if conduct.request else 0
        turns = list(takewhile(lambda turn: turn.position > start, islice(reversed(conduct.turns), REACH)))[::-1]
        if turns and turns[-1].effect.looks and (cut or len(situation.steps) < len(situation.trace.order)):
            latest = islice(reversed(situation.steps), 4 * REACH)
            shown = {step.ref for step in takewhile(lambda step: not cut or step.ref != cut.first, latest)}
            return [turn for turn in turns if turn.attempt.result.ref in shown - situation.trace.shorts.keys()]
        return turns


def _cycle(turns: Sequence[CallTurn], rounds: int) -> list[list[CallTurn]]:
    """If the turns end in a cycle of so many rounds: for each of its actions, the turns that took it."""
    for period in range(1, LONGEST_CYCLE + 1):
        last = turns[-period * rounds :]
        if len(last) == period * rounds and all(map(_same, last, last[period:])):
            in_one_reply = len({turn.ref for turn in last}) < rounds
            return [] if in_one_reply or any(map(is_patient, last)) else [list(last[i::period]) for i in range(period)]
    return []


def _relapses(turns: Sequence[CallTurn]) -> list[list[CallTurn]]:
    """One action that fails again and again, with nothing but looking in between."""
    last = turns[-1]
    if not last.attempt.reason:
        return []
    idle = takewhile(lambda turn: turn.effect.looks or _same(turn, last), reversed(turns))
    tries = [turn for turn in idle if _same(turn, last)][::-1]
    return [tries] if len(tries) > ROUNDS and not any(map(is_patient, tries)) else []


def _same(one: CallTurn, other: CallTurn) -> bool:
    return one.action == other.action and one.outcome == other.outcome


def _futile_fixes(turns: Sequence[CallTurn]) -> Advice | None:
    """One action has failed in just the same way after each of several different changes."""
    last = turns[-1]
    purpose = last.purpose
    tries = [i for i, turn in enumerate(turns) if turn.purpose == purpose]
    if len(tries) <= FIXES or not (error := failure_of(last)) or MEANT_TO_FAIL.search(last.words):
        return None
    tries = list(takewhile(lambda i: failure_of(turns[i]) == error, reversed(tries)))[::-1]
    between = [[turn for turn in turns[a + 1 : b + 1] if _changes(turn)] for a, b in pairwise(tries)]
    if len({changes[-1].action for changes in between if changes}) < FIXES or _gains(turns[tries[0]], last):
        return None
    failures = [turns[i] for i in tries][-FIXES - 1 :]
    text = (
        f"{quoted(purpose, 90)} has failed {len(tries)} times {_refs(failures)} with "
        f"{quoted(error, 110)}. Different changes have left that error as it was."
    )
    return Advice(f"fails {purpose} {error}", text, [turn.ref for turn in failures])


def _changes(turn: CallTurn) -> bool:
    return bool(turn.effect.changed) or turn.attempt.move.action.changes


def _gains(first: CallTurn, last: CallTurn) -> bool:
    """Fewer things fail, though the same one is named first."""
    before, now = (turn.attempt.result.text.lower() for turn in (first, last))
    return now.count("fail") + now.count("error") < before.count("fail") + before.count("error")


def _seesaw(turns: Sequence[CallTurn]) -> Advice | None:
    """An edit made, undone and made again. One undoing alone is an experiment."""
    last = turns[-1]
    files = [*last.effect.edits, *last.effect.writes]
    if len(files) != 1 or last.failed or not last.effect.added:
        return None
    edits = [turn for turn in turns if files[0] in turn.effect.changed and not turn.failed]
    if last.effect.dropped:
        edits = edits[-3:]
        swaps = [(turn.effect.dropped, turn.effect.added) for turn in edits]
        undone = len(swaps) == 3 and swaps[0] == swaps[1][::-1] == swaps[2]
    else:
        edits = edits[-4:]
        texts = [turn.effect.added for turn in edits if turn.effect.writes]
        undone = len(texts) == 4 and texts[0] == texts[2] != texts[1] == texts[3]
    if not undone or any(MEANT_TO_FAIL.search(turn.words) or _TRIES_OUT.search(turn.words) for turn in edits[1:]):
        return None
    text = f"Your edits of {quoted(files[0], 120)} undo each other {_refs(edits)}: it is again as it was at "
    return Advice(f"undoes {files[0]}", f"{text}[{edits[-3].ref}].", [turn.ref for turn in edits])


def _refs(turns: Sequence[CallTurn]) -> str:
    return f"from [{turns[0].ref}] to [{turns[-1].ref}]"
