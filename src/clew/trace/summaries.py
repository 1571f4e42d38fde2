"""Whether a history opens with a summary of a run's steps, as it does after a client's own compaction."""

import re
from collections.abc import Iterable, Iterator

from clew.trace.history import History
from clew.trace.step import Step
from clew.words import names, terms

SHORTEST = 160  # UTF-8 bytes, which say about as much in any script; less is a question or a remark
NEW_MESSAGES = 8  # a summary is met in the request after it was made, which has little else that is new
QUOTE_LENGTH = 80  # characters of a reply that a new opening must repeat to count as made from it
RARE_LENGTH = 6  # letters of a stem; the words that any two texts share are mostly shorter
LEAST_TERMS, LEAST_SHARE = 3, 0.25  # of a summary's rare terms, that the dropped steps must hold
SAMPLED_STEPS, SAMPLED_LENGTH = 60, 1500  # steps, and characters of each: the cost is the same in any run
LEAD_LENGTH = 400  # characters in which a summary says that it is one, if it does
_LABEL = re.compile(r"\b(summar[yi]|compact|condens|recap|continued from|earlier conversation)|摘要|总结|要約", re.I)


def may_open_with_summary(history: History) -> bool:
    return len(history) <= NEW_MESSAGES and any(is_long(turn.step) for turn in history.turns[: history.head])


def summarises(path: list[Step], history: History, shared: int, *, related: bool, wary: bool) -> bool:
    """`related` says that a task or an id already ties the history to the run, so that shared terms are enough.

    `wary` says that it may be a stranger's, who has the same words for the same matter: then only names count.
    """
    if len(history) >= len(path) or len(history) - shared > NEW_MESSAGES:
        return False
    return any(
        _repeats_last_reply(step, path) or (related and _draws_on(step, path, shared, wary))
        for step in _supposed(history, shared)
    )


def _supposed(history: History, shared: int) -> Iterator[Step]:
    """The steps that may be a summary. Two are tried, since one may follow a changed system prompt."""
    for i, (step, _) in enumerate(history.turns[shared : shared + 2], shared):
        # Past the opening, a long message on the same matters is what any fork begins with.
        if is_long(step) and (i < history.head or is_labelled(step)):
            yield step
        if step.role == "assistant":
            return


def _repeats_last_reply(step: Step, path: list[Step]) -> bool:
    """The model wrote the summary. A judge is shown the last reply too, so one side must say what it is."""
    asked, reply = path[-2:]
    quote = reply.text[len(reply.text) // 2 :][:QUOTE_LENGTH]
    quoted = reply.role == "assistant" and len(quote) == QUOTE_LENGTH and quote in step.text
    return quoted and (is_labelled(step) or is_labelled(asked))


def _draws_on(step: Step, path: list[Step], shared: int, wary: bool) -> bool:
    # What the history kept proves nothing, nor does a message of which this one may be an edit.
    start = shared + (path[shared].role == step.role)
    own = _rare([step.text]) - _rare(old.full_text for old in path[:start])
    spread = path[start :: len(path) // SAMPLED_STEPS + 1]
    sample = {old.ref: old for old in spread + path[max(start, len(path) - SAMPLED_STEPS) :]}
    held = own & _rare(old.full_text[:SAMPLED_LENGTH] for old in sample.values())
    if wary and sum(not term.isalpha() for term in held) < LEAST_TERMS:
        return False
    return len(held) >= max(LEAST_TERMS, LEAST_SHARE * len(own))


def _rare(texts: Iterable[str]) -> set[str]:
    text = "\n".join(texts)
    found = set(terms(text))
    plain = {term for term in found if term.isascii() and (term.isalpha() or term.isdigit())}
    return names(text) | {term for term in found if term not in plain or len(term) >= RARE_LENGTH}


def is_long(step: Step) -> bool:
    return step.role != "tool" and not step.calls and len(step.text.encode()) >= SHORTEST


def is_labelled(step: Step) -> bool:
    return bool(_LABEL.search(step.text[:LEAD_LENGTH]))
