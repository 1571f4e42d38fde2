"""An action goes against a standing ask of the user's or the system prompt's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from clew.coach.conduct.awareness import recalls, will_undo
from clew.coach.conduct.bans import Ban, agrees, bans, lifts, withdraws
from clew.coach.conduct.breaches import announces, breach, plans_in
from clew.coach.conduct.conduct import Conduct, quoted, spoken
from clew.coach.conduct.effects import Effect
from clew.coach.conduct.requests import Request
from clew.coach.cue import Advice, Intent, Situation, Verdict
from clew.coach.latest import keep_latest
from clew.ledger.cues import cues
from clew.ledger.prose import ask_kind, plain_sentences, question_put
from clew.trace.history import digest
from clew.trace.records import Reminder
from clew.words import ends

BANS_KEPT = 120  # the latest; a long rule file holds about half as many
LIFTING = 40  # sentences of one message that are compared with every ban
JUDGED_AFTER = 3  # turns
IN_MIND = 12  # steps, or about six replies, for which the agent knows a rule that it has stated
THOUGHTS_READ = 6000  # characters at each end of a reply; a rule is weighed in the middle of a long one

_APPROVES = cues(
    r"^(?:(?:yes|ok|okay|thanks),? )?(?:(?:that|this|it)(?:'s| is| was) (?:fine|ok|okay)|good call|approved)"
)


@dataclass(slots=True)
class _Ask:
    ban: Ban
    sentence: str
    request: Request
    lifted_by: list[str] = field(default_factory=list)  # refs; the caller may yet withdraw those messages

    def advice(self, deed: str, *cites: str) -> Advice:
        ref = self.request.step.ref
        text = f"At [{ref}] {self.request.speaker} said {quoted(self.sentence, 170)} {deed}"
        return Advice(self.sentence, text, [ref, *cites])


class StandingAsk:
    name = "standing-ask"

    def __init__(self, conduct: Conduct) -> None:
        self._conduct = conduct
        self._asks: dict[Ban, _Ask] = {}
        self._earlier_request = self._latest_request = -1  # positions
        conduct.on_request.add(self._take)

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        asks = self._in_force(situation)
        for effect in self._conduct.effects(intent) if asks else ():
            for ask in () if effect.looks else asks:
                what = self._breach(ask, effect)
                if not what:
                    continue
                # An edit can be put right afterwards, so a line in a long brief is not reason enough to stop one.
                if ask.request.is_document and what in effect.changed:
                    continue
                # What cannot be put right draws a warning even if the agent knows the rule.
                if not (_is_edit(what, effect) and _is_deliberate(situation, ask, intent.words)):
                    return ask.advice(f"This call {_deed(what, effect)}.")
        return None

    def after(self, situation: Situation) -> Iterator[Advice]:
        asks, conduct = self._in_force(situation), self._conduct
        if not asks or conduct.reply is None:
            return
        turns = conduct.latest()
        done = [turn for turn in turns if not (turn.failed or turn.effect.looks)]
        plans = plans_in(conduct.words) if all(turn.effect.looks for turn in turns) else []
        for ask in asks:
            for turn in done:
                what = turn.position > ask.request.position and self._breach(ask, turn.effect)
                if what and not _is_deliberate(situation, ask, turn.words if _is_edit(what, turn.effect) else ""):
                    yield ask.advice(f"Your call at [{turn.ref}] {_deed(what, turn.effect)}.", turn.ref)
            if ask.request.step is not situation.steps[-1]:
                for plan in plans:
                    if announces(ask.ban, plan) and not _is_deliberate(situation, ask, conduct.words):
                        yield ask.advice(f"At [{conduct.reply.ref}] you plan: {quoted(plan, 120)}", conduct.reply.ref)

    def judge(self, situation: Situation, reminder: Reminder) -> Verdict | None:
        """To be ignored is not to be wrong: the user's next words decide, if they speak of it."""
        conduct = self._conduct
        conduct.catch_up(situation)
        if self._earlier_request >= reminder.position:
            return None
        asks = [ask for ask in self._asks.values() if ask.request.step.ref in reminder.cites]
        asks = [ask for ask in asks if digest(ask.sentence) == reminder.subject]
        later = conduct.since(reminder)
        answer = conduct.request if conduct.request and conduct.request.position >= reminder.position else None
        if not any(self._breach(ask, turn.effect) for turn in later[:JUDGED_AFTER] for ask in asks):
            return "heeded" if len(later) >= JUDGED_AFTER or answer else None
        if any(turn.effect.restores for turn in later[1:]):
            return "borne out"
        if answer is None:
            return None
        if any(ask.lifted_by for ask in asks):
            return "misfired"
        if ask_kind(" ".join(answer.said)) == "correction":
            return "borne out"
        return "misfired" if any(map(_APPROVES.search, answer.said[:1])) else None

    def _in_force(self, situation: Situation) -> list[_Ask]:
        self._conduct.catch_up(situation)
        withdrawn = situation.trace.abandoned
        return [
            ask
            for ask in reversed(self._asks.values())
            if ask.request.step.ref not in withdrawn and withdrawn.issuperset(ask.lifted_by)
        ]

    def _breach(self, ask: _Ask, effect: Effect) -> str | None:
        return breach(ask.ban, effect, self._conduct.is_own, ask.request.before)

    def _take(self, situation: Situation, request: Request) -> None:
        self._earlier_request, self._latest_request = self._latest_request, request.position
        earlier = [ask for ask in self._asks.values() if situation.trace.abandoned.issuperset(ask.lifted_by)]
        if earlier and request.step.role == "user":
            said = [*request.said[:LIFTING], *_agreed_to(request)]
            latest = max(ask.request.position for ask in earlier) if any(map(withdraws, said)) else None
            for ask in earlier:
                if ask.request.position == latest or any(lifts(sentence, ask.ban) for sentence in said):
                    ask.lifted_by.append(request.step.ref)
        for sentence in request.said:
            for ban in bans(sentence):
                keep_latest(self._asks, ban, _Ask(ban, sentence, request), BANS_KEPT)


def _is_deliberate(situation: Situation, ask: _Ask, words: str) -> bool:
    """The agent has just stated the rule itself, or says in `words` that it will take its edit back."""
    latest = islice(reversed(situation.trace.order), min(IN_MIND, len(situation.trace.order) - ask.request.position))
    replies = [words, *(step.text for step in latest if step.role == "assistant")]
    return will_undo(spoken(words)) or any(recalls(ends(reply, THOUGHTS_READ), ask.ban) for reply in replies)


def _is_edit(what: str, effect: Effect) -> bool:
    return what not in effect.removes and bool(what in effect.changed or (effect.changed and not effect.commands))


def _agreed_to(request: Request) -> Sequence[str]:
    """What the agent proposed, if the user says yes to it."""
    if not (request.before and request.said and agrees(request.said[0])):
        return []
    proposal = spoken(request.before[-1].text)
    return list(plain_sentences(proposal))[-LIFTING:] if question_put(proposal) else []


def _deed(what: str, effect: Effect) -> str:
    verb = "removes" if what in effect.removes else "changes" if what in effect.changed else "involves"
    return f"{verb} {quoted(what if len(what) < 110 or verb == 'involves' else '…' + what[-100:], 110)}"
