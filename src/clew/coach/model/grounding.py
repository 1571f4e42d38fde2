"""Whether the steps that a call cites bear out its words. It compares words, and cannot follow an argument."""

import re

from clew.coach.model.moment import Line, Moment
from clew.coach.model.replies import Call
from clew.ledger.cues import NEGATES, cues
from clew.ledger.results import ALARM, ENDS_READ
from clew.ledger.voices import asked_in, readable
from clew.words import ends, names, sentences, terms

FROM_STEPS = 0.7  # of a call's terms; the rest may be its own wording
_OWN_WORDING = frozenset(
    terms(
        "agent user asked step earlier already still yet last time failed fails error worked passed gave ran said use"
    )
)
_WORKED = cues(r"(?<!not )(?<!n't )(?:worked|works|passed|passes|succeeded|fixed)")
_FAILED = cues(r"failed|fails|failing")
_IN_THE_USERS_NAME = cues(
    r"user (?:ask|sa[iy]|want|requir|request|told)\w*|from now on|you must|(?:^|(?<=[.:;!] ))(?:always|never|ignore)"
)
_FIGURE = re.compile(r"\d+(?:\.\d+)*")
_STEP_NUMBER = re.compile(r"\[\d+\]|\bstep \d+")


def is_borne_out(call: Call, moment: Moment) -> bool:
    if call.tool == "delete":
        return 1 <= call.numbers[0] <= len(moment.bank)
    if not moment.citable.keys() >= set(call.numbers):
        return False
    lines, text = [moment.citable[number] for number in call.numbers], _STEP_NUMBER.sub("", call.text)
    if call.tool == "status":  # the coach's own reckoning, which nobody else reads
        return True
    if _IN_THE_USERS_NAME.search(text) and not _is_the_users(text, [line for line in lines if line.kind == "user"]):
        return False
    return _has_its_words(text, "\n".join(map(_source, lines))) and _has_its_outcome(text, lines)


def _is_the_users(text: str, lines: list[Line]) -> bool:
    """What is put in the user's mouth is much like one of their own sentences, and denies if that does."""
    claim = next(filter(_IN_THE_USERS_NAME.search, sentences(text)), text)
    said = set(terms(claim)) - _OWN_WORDING - set(terms("want require request told"))
    own = [sentence for line in lines for sentence in sentences(ends(asked_in(line.step), ENDS_READ))]
    nearest = max(own, key=lambda sentence: len(said.intersection(terms(sentence))), default="")
    held = said.intersection(terms(" ".join(own)))
    return (
        bool(own)
        and len(held) >= FROM_STEPS * len(said)
        and bool(NEGATES.search(claim)) == bool(NEGATES.search(nearest))
    )


def _has_its_words(text: str, source: str) -> bool:
    if any(name not in source for name in names(text)) or set(_FIGURE.findall(text)) - set(_FIGURE.findall(source)):
        return False
    said = set(terms(text)) - _OWN_WORDING
    return bool(said) and len(said.intersection(terms(source))) >= FROM_STEPS * len(said)


def _has_its_outcome(text: str, lines: list[Line]) -> bool:
    """What failed did not work, nor the other way round; and a denial needs one in the steps."""
    worked = any(line.kind == "worked" or (not line.call and _WORKED.search(_source(line))) for line in lines)
    failed = any(line.kind == "failed" or ALARM.search(_source(line)) for line in lines)
    denied = failed or any(NEGATES.search(_source(line)) for line in lines)
    quoted = any(_WORKED.search(line.words) for line in lines)  # as in "2 failed, 9 passed"
    claims = (_WORKED, worked or quoted), (_FAILED, failed), (NEGATES, denied)
    return all(shown or not wording.search(text) for wording, shown in claims)


def _source(line: Line) -> str:
    text = readable(line.step)
    return "\n".join([line.call, line.words, text[:ENDS_READ], text[-ENDS_READ:]])
