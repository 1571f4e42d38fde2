"""When the model is worth asking."""

from clew.coach.conduct.claims import claims_done
from clew.coach.cue import Situation
from clew.ledger.prose import plain_sentences, split_code
from clew.ledger.voices import evidence, is_from_user

QUIET = 30  # steps, or about fifteen actions, after which the model takes a look anyway
CLAIM_LENGTH = 240  # characters at the end of the agent's words, where it says that it is done


def event_after(situation: Situation, since: int) -> str | None:
    """What has happened in the steps from position `since` on, the most pressing first."""
    trace = situation.trace
    order = trace.order
    new = [step for step in order[max(since, len(order) - QUIET) :] if step.ref not in trace.abandoned]
    if not new or not any(step.role == "assistant" for step in trace.path):  # so far it has only the task to go by
        return None
    refs = {step.ref for step in new}
    if any(attempt.reason and attempt.result.ref in refs for attempt in situation.ledger.attempts):
        return "failure"
    if is_from_user(new[-1]):
        return "ask"
    last = next((step for step in reversed(new) if step.role == "assistant"), None)
    claim_seen = trace.consulted is not None and trace.consulted.about and trace.consulted.position == since
    if last and claim_in(evidence(last.text)) and not (claim_seen and last is new[0]):
        return "done"
    # A cut is made after the coach's turn, so it is heard of at the next request.
    if trace.cut and any(step.ref == trace.cut.step for step in order[max(since - 1, len(order) - QUIET, 0) : -1]):
        return "cut"
    return "quiet" if len(order) - since >= QUIET else None


def claim_in(words: str) -> str:
    """The end of the agent's words, if it says there that it is done."""
    end = split_code(words)[0].strip()[-CLAIM_LENGTH:]
    return end if claims_done(list(plain_sentences(end))) else ""
