"""The cue for an action that goes against a rule of the user's."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, product

from clew.bounded import BoundedMap
from clew.coach.breaches import announces, branch_after, breach, plans_in
from clew.coach.cue import Advice, Cue, Intent, Situation, UserRequest, Verdict, quoted
from clew.ledger.bans import Ban
from clew.ledger.calls import Action
from clew.ledger.english import AGREES, any_of
from clew.ledger.reading import Attempt, spoken
from clew.ledger.rules import read_rule
from clew.ledger.statements import ask_kind, plain_sentences, question_put
from clew.store.history import digest
from clew.store.records import Reminder
from clew.words import ends

BANS_KEPT = 120  # the latest; a long rule file holds about half as many
LIFTING = 40  # sentences of one message that are compared with every ban
JUDGED_AFTER = 3  # turns
IN_MIND = 12  # steps, or about six replies, for which the agent knows a rule that it has stated
THOUGHTS_READ = 6000  # characters at each end of a reply; a rule is weighed in the middle of a long one

_BRANCH = re.compile(r"On branch (\S+)")
_WILL_UNDO = any_of(
    r"temporarily (?:add|chang|edit|modif|updat|patch|comment|disabl)\w*|temporary (?:change|edit)"
    r"|(?:revert|undo|restore) (?:\S+ ){0,4}(?:later|after\w*|before (?:submit|finish|commit)\w*)"
    r"|(?:then|and|I'll|I will) (?:revert|undo) (?:it|them|this|that)"
)
_APPROVES = any_of(
    r"^(?:(?:yes|ok|okay|thanks),? )?(?:(?:that|this|it)(?:'s| is| was) (?:fine|ok|okay)|good call|approved)"
)


@dataclass(slots=True)
class _Ask:
    ban: Ban
    sentence: str
    request: UserRequest
    lifted_by: list[str] = field(default_factory=list)  # refs; the caller may yet withdraw those messages

    def advice(self, deed: str, *cites: str) -> Advice:
        ref = self.request.step.ref
        text = f"At [{ref}] the user said {quoted(self.sentence, 170)} {deed}"
        return Advice(self.sentence, text, [ref, *cites])


class StandingAsk(Cue):
    name = "standing-ask"

    def __init__(self) -> None:
        self._asks = BoundedMap[Ban, _Ask](BANS_KEPT)
        self._branch = ""  # of git's, as far as the run shows it
        self._branches = BoundedMap[Action, str](BANS_KEPT)  # on which each of the latest calls began
        self._request: UserRequest | None = None  # the latest
        self._earlier_request = -1  # the position of the one before it

    def hear(self, situation: Situation, request: UserRequest) -> None:
        self._earlier_request, self._request = self._request.position if self._request else -1, request
        if earlier := [ask for ask in self._asks.values() if situation.trace.abandoned.issuperset(ask.lifted_by)]:
            said = [*request.said[:LIFTING], *_agreed_to(request)]
            withdraws = any(read_rule(sentence).withdraws for sentence in said)
            latest = max(ask.request.position for ask in earlier) if withdraws else None
            for ask in earlier:
                if ask.request.position == latest or any(map(ask.ban.is_lifted_by, said)):
                    ask.lifted_by.append(request.step.ref)
        for sentence in request.said:
            for ban in read_rule(sentence).bans:
                self._asks[ban] = _Ask(ban, sentence, request)

    def see(self, situation: Situation, attempt: Attempt) -> None:
        self._branches[attempt.action] = self._branch
        for command in () if attempt.outcome.failed else attempt.action.commands:
            shown = _BRANCH.search(attempt.output[:200]) if command.name == "git" else None
            self._branch = shown[1] if shown else branch_after(command, self._branch)

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        for action, ask in product(intent.actions, self._in_force(situation)):
            what = self._breach(situation, ask, action)
            # An edit can be put right afterwards, so a line in a long brief is not reason enough to stop one.
            if not what or (ask.request.is_document and what in action.changed):
                continue
            # What cannot be put right draws a warning even if the agent knows the rule.
            if not (_is_edit(what, action) and _is_deliberate(situation, ask, intent.words)):
                return ask.advice(f"This call {_deed(what, action)}.")
        return None

    def after(self, situation: Situation) -> Iterator[Advice]:
        asks = self._in_force(situation)
        if not asks or situation.reply is None:
            return
        turns = situation.latest()
        done = [attempt for attempt in turns if not attempt.outcome.failed]
        plans = plans_in(situation.words) if all(attempt.action.looks for attempt in turns) else []
        for ask in asks:
            for attempt in done:
                what = attempt.position > ask.request.position and self._breach(situation, ask, attempt.action)
                if what and not _is_deliberate(situation, ask, attempt.words if _is_edit(what, attempt.action) else ""):
                    yield ask.advice(f"Your call at [{attempt.ref}] {_deed(what, attempt.action)}.", attempt.ref)
            for plan in plans if ask.request.step is not situation.steps[-1] else ():
                if announces(ask.ban, plan) and not _is_deliberate(situation, ask, situation.words):
                    yield ask.advice(f"At [{situation.reply.ref}] you plan: {quoted(plan, 120)}", situation.reply.ref)

    def judge(self, situation: Situation, reminder: Reminder) -> Verdict | None:
        """Go by the user's next words, if they speak of it. To be ignored is not to be wrong."""
        if self._earlier_request >= reminder.position:
            return None
        asks = [ask for ask in self._asks.values() if ask.request.step.ref in reminder.cites]
        asks = [ask for ask in asks if digest(ask.sentence) == reminder.subject]
        later = situation.since(reminder.position)
        answer = self._request if self._request and self._request.position >= reminder.position else None
        if not any(self._breach(situation, ask, attempt.action) for attempt in later[:JUDGED_AFTER] for ask in asks):
            return "heeded" if len(later) >= JUDGED_AFTER or answer else None
        if any(attempt.action.restores for attempt in later[1:]):
            return "borne out"
        if answer is None:
            return None
        if any(ask.lifted_by for ask in asks):
            return "misfired"
        if ask_kind(" ".join(answer.said)) == "correction":
            return "borne out"
        return "misfired" if any(map(_APPROVES.search, answer.said[:1])) else None

    def _in_force(self, situation: Situation) -> list[_Ask]:
        withdrawn = situation.trace.abandoned
        return [
            ask
            for ask in reversed(self._asks.values())
            if ask.request.step.ref not in withdrawn and withdrawn.issuperset(ask.lifted_by)
        ]

    def _breach(self, situation: Situation, ask: _Ask, action: Action) -> str | None:
        branch = self._branches.get(action, self._branch)
        return breach(ask.ban, action, situation.ledger.reader.is_own, branch)


def _is_deliberate(situation: Situation, ask: _Ask, words: str) -> bool:
    """Return whether the agent has just stated the rule itself, or says in `words` that it will undo its edit."""
    latest = islice(reversed(situation.trace.order), min(IN_MIND, len(situation.trace.order) - ask.request.position))
    replies = [words, *(step.text for step in latest if step.role == "assistant")]
    return bool(_WILL_UNDO.search(spoken(words))) or any(
        ask.ban.is_stated_in(ends(one, THOUGHTS_READ)) for one in replies
    )


def _is_edit(what: str, action: Action) -> bool:
    return what not in action.removes and bool(what in action.changed or (action.changed and not action.working))


def _agreed_to(request: UserRequest) -> Sequence[str]:
    """Return what the agent proposed, if the user says yes to it."""
    if not (request.before and request.said and AGREES.search(request.said[0])):
        return []
    proposal = spoken(request.before[-1].text)
    return list(plain_sentences(proposal))[-LIFTING:] if question_put(proposal) else []


def _deed(what: str, action: Action) -> str:
    verb = "removes" if what in action.removes else "changes" if what in action.changed else "involves"
    return f"{verb} {quoted(what if len(what) < 110 or verb == 'involves' else '…' + what[-100:], 110)}"
