"""A moment in words. The live coach, its training examples and its scoring all get their prompts here."""

from collections.abc import Iterable
from typing import Literal

from clew.coach.model.moment import WORDS_LENGTH, Line, Moment
from clew.llm.prompts import read_prompt
from clew.words import clip, squeeze

Question = Literal["bank", "remind", "always"]
_TEXTS = {name: read_prompt(__package__, name) for name in ("role", "bank", "remind", "always")}
ROLE = _TEXTS["role"]
_EVENTS = {
    "failure": "A call has failed.",
    "ask": "The user has asked something new.",
    "done": "The agent says that it is done.",
    "cut": "Older steps have left the agent's view.",
}


def prompt(moment: Moment, question: Question) -> str:
    """The question comes last, so that a server reads the rest once for both phases."""
    steps = [f"[{number}] {_shown(line)}" for number, line in moment.lines.items()]
    steps += [f"The agent is about to say > {squeeze(moment.about)[-WORDS_LENGTH:]}"] if moment.about else []
    bank = [
        f"#{number} {item.kind} {cited(moment.numbers[ref] for ref in item.cites)} > {clip(item.text, WORDS_LENGTH)}"
        for number, item in enumerate(moment.bank, 1)
    ]
    parts = [["Steps:", *steps], ["Bank:", *bank] if bank else [], [_EVENTS.get(moment.event, ""), _TEXTS[question]]]
    return _inert("\n\n".join("\n".join(part).strip() for part in parts if part))


def cited(numbers: Iterable[int]) -> str:
    return " ".join(f"[{number}]" for number in numbers)


def _shown(line: Line) -> str:
    if line.call:
        return f"{line.kind} > {line.call}" + (f"\n  gave > {line.words}" if line.words else "")
    return f"{line.kind} > {line.words}"


def _inert(text: str) -> str:
    """Local servers take `<|im_end|>` and its like for the end of a turn, wherever it stands."""
    return text.replace("<|", "‹|")
