"""The agent says that it is done, while a check still fails or a requirement is untouched."""

import re
from collections.abc import Iterator, Sequence

from clew.coach.conduct.claims import admits, claims_done
from clew.coach.conduct.conduct import Conduct, Turn, quoted, spoken
from clew.coach.conduct.effects import Effect
from clew.coach.conduct.probes import Probes, failure_of, probes_in
from clew.coach.conduct.requests import Request
from clew.coach.conduct.requirements import Requirement, requirements, untouched
from clew.coach.cue import Advice, Intent, Situation, Verdict
from clew.ledger.cues import cues
from clew.ledger.prose import plain_sentences
from clew.trace.records import Reminder

JUDGED_AFTER = 4  # turns

_WANTS_FAILURE = cues(r"(?:write|add) (?:a |the )?failing|tests? (?:that |which )?(?:should|must) fail|red phase")
_FINISHING_TOOL = re.compile(
    r"(?:submit|finish|done|final answer|attempt completion|(?:task |mark )?complete)(?: task)?"
)
_FINISHING_COMMAND = re.compile(r"submit\s*$|echo \W?[A-Z_]{0,40}(?:SUBMIT|TASK_COMPLETE|COMPLETE_TASK|FINAL_OUTPUT)")


class Unfinished:
    name = "unfinished"

    def __init__(self, conduct: Conduct) -> None:
        self._conduct = conduct
        self._probes = Probes(conduct.is_own)
        self._wanted: list[Requirement] = []
        self._asked_at = self._earlier_ask = -1  # the positions of the user's latest two messages
        self._wanted_earlier: list[Requirement] = []
        self._wants_failure = False
        conduct.on_request.add(self._take_request)
        conduct.on_turn.add(self._take_turn)

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        self._conduct.catch_up(situation)
        if not (self._probes.failing or self._wanted):
            return None
        effects = self._conduct.effects(intent)
        if effects and not any(map(_finishes, effects)):
            return None  # it goes on working, so a note with the result comes soon enough
        return self._open(spoken(intent.words), effects, self._asked_at, self._wanted)

    def after(self, situation: Situation) -> Iterator[Advice]:
        conduct = self._conduct
        conduct.catch_up(situation)
        answered = (
            situation.steps[-1].role == "user" and conduct.request and conduct.request.step is situation.steps[-1]
        )
        start, wanted = (self._earlier_ask, self._wanted_earlier) if answered else (self._asked_at, self._wanted)
        effects = [turn.effect for turn in conduct.latest()]
        if all(map(_wraps_up, effects)) and (advice := self._open(conduct.words, effects, start, wanted)):
            yield advice

    def judge(self, situation: Situation, reminder: Reminder) -> Verdict | None:
        """It misfired if the check then passed with nothing changed."""
        self._conduct.catch_up(situation)
        later = self._conduct.since(reminder)
        failed = next((turn for turn in self._conduct.turns if turn.attempt.result.ref in reminder.cites), None)
        for turn in later[:JUDGED_AFTER]:
            if turn.effect.changed or turn.attempt.move.action.acts:
                return "heeded"
            if failed and probes_in(turn.effect):
                if failure_of(turn):
                    return "borne out"
                return "heeded" if self._probes.changed_at > failed.position else "misfired"
        return None

    def _open(self, words: str, effects: Sequence[Effect], start: int, wanted: list[Requirement]) -> Advice | None:
        failing = [failure for failure in self._probes.failing if failure.turn.position > start]
        if not (failing or wanted):
            return None
        closing = [effect.given for effect in effects if _finishes(effect)]
        said = list(plain_sentences("\n".join([words, *map(spoken, closing)])))
        if not (closing or claims_done(said)) or admits(said):
            return None
        if failing:
            _, turn, error = failing[-1]
            ref, command = turn.attempt.result.ref, turn.purpose
            since = (
                "has not been run since your last edit"
                if self._probes.changed_at > turn.position
                else "has not passed since"
            )
            text = f"{quoted(command, 110)} failed at [{ref}] with {quoted(error, 130)}, and {since}."
            return Advice(f"fails {ref}", f"You say that the work is done, but {text}", [ref])
        if (not effects or closing) and (left := untouched(wanted, "\n".join(said))):
            listed = " and ".join(quoted(one.text, 110) for one in left[:2])
            ref = left[0].ref
            text = (
                f"You say that the work is done, but at [{ref}] the user also asked {listed}. No call since shows it."
            )
            return Advice(f"lacks {ref} {left[0].text}", text, [ref])
        return None

    def _take_request(self, situation: Situation, request: Request) -> None:
        """A new message may change the task in any way, so only what came after it is held against a claim."""
        self._earlier_ask, self._asked_at = self._asked_at, request.position
        self._wanted_earlier = untouched(self._wanted, "\n".join(request.said))
        self._wants_failure = not request.is_document and any(map(_WANTS_FAILURE.search, request.said))
        attempts = situation.ledger.attempts  # after a restart, the calls that met a requirement may be out of reach
        out_of_reach = len(attempts) == attempts.maxlen and attempts[0].move.item.position > request.position
        self._wanted = [] if out_of_reach else requirements(request)

    def _take_turn(self, turn: Turn) -> None:
        if not self._wants_failure:
            self._probes.take(turn)
        if (self._wanted or self._wanted_earlier) and not turn.effect.plans:
            done = f"{' '.join(turn.effect.tool)} {turn.effect.given}"
            if turn.position > self._asked_at:
                self._wanted = untouched(self._wanted, done)
            else:  # after a restart, turns are read later than the messages around them
                self._wanted_earlier = untouched(self._wanted_earlier, done)


def _wraps_up(effect: Effect) -> bool:
    """Beside any other call, "that is fixed" tells of a part of the work."""
    tidies = bool(effect.commands) and all(words[0] in ("git", "gh", "rm") for words in effect.commands)
    return tidies or effect.plans or _finishes(effect)


def _finishes(effect: Effect) -> bool:
    return bool(_FINISHING_TOOL.fullmatch(" ".join(effect.tool)) or _FINISHING_COMMAND.match(effect.given))
