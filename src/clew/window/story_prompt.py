"""The writer that asks a language model: its prompt, fitted to its window, and the reading of its reply."""

import math
import re
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from clew.ledger.statements import narrates
from clew.models.llm import MAX_TOKENS, read_prompt
from clew.store.records import TOPICS, StoryLine
from clew.store.refs import short
from clew.window.meter import DEFAULT_METER
from clew.window.written_story import Material, StepText
from clew.words import clip, quote, sentences, squeeze

PURPOSE = "story"  # as `clew costs` lists it
WORD = 8.5  # characters, with its share of the refs
REPLY_SHARE = 0.3  # of the model's window, at most
FILL = 0.8  # of the room for steps, since the model's tokenizer is not known
REREAD = 8  # times the story's room, for steps that an earlier story has read; so a long run costs no more for a cut
LEAST_BESIDE_PREFIX = 3000  # tokens for steps; with less, the prompt goes without the request's prefix
# How long each text may be, beside the others. A result matters less than what the agent made of it.
WEIGHTS = {"user": 16, "agent": 10, "pasted": 3, "call": 2, "tool": 1}
WANTED_WEIGHT = 3  # for a step that is new, or that the earlier story cites
LATEST, LATEST_WEIGHT = 12, 4  # texts of the work in hand, whose results the agent has yet to sum up
FADING = 50  # texts; one that is three times as old gets half the room
NARRATION = 200  # characters, at most, of a reply that only says what the agent is about to do
SHORTEST, LONGEST = 60, 12_000  # characters of a text
_INSTRUCTIONS = read_prompt(__package__, "story")
_HEADING = re.compile(rf"[#*\s]*({'|'.join(TOPICS)})[*\s]*(?::[*\s]*|$)", re.IGNORECASE)
_FIRST_WORD, _LAST_WORD = re.compile(r"\A\S{0,30}\s"), re.compile(r"\s\S{0,30}\Z")  # half a name would be copied
_BULLET = re.compile(r"\s*(?:[-*•]|\d{1,2}[.)])\s+")
_BRACKETS = re.compile(r"\s*\[([^\[\]]{1,200})\]")


@dataclass(frozen=True)
class ModelWriter:
    say: Callable[[str, int, str], str]  # from a prompt, the most tokens for the reply, and the user
    window: int | None = None  # the model's, if it is not the run's
    say_after_request: Callable[[str, int, str], str] | None = None  # the same, behind the run's cached request

    def write(self, material: Material) -> Iterator[StoryLine]:
        window = self.window or material.window
        reply = int(min(REPLY_SHARE * window, material.room / 3 + MAX_TOKENS))
        frame = DEFAULT_METER.count(_prompt(material, "", follows_request=True))
        say, room, follows = self.say, window - reply - frame, False
        if self.say_after_request and room - material.sent >= LEAST_BESIDE_PREFIX:
            say, room, follows = self.say_after_request, room - material.sent, True
        prompt = _prompt(material, _fitted(material, FILL * room, follows_request=follows), follows_request=follows)
        return _lines_in(say(prompt, reply, material.user), material.steps)


def _prompt(material: Material, steps: str, *, follows_request: bool) -> str:
    newest = short(material.steps[-1].ref)
    opening = f"This is the record of a run, up to step [{newest}]. Long steps are shortened, and some are left out."
    if follows_request:
        opening = f"Pause the work. {opening} Those that stand whole above are only named here, for their refs."
    parts = [opening, steps]
    if lines := [
        f"{line.topic}: {line.text} {' '.join(f'[{short(ref)}]' for ref in line.cites)}" for line in material.earlier
    ]:
        about = "An earlier briefing, which yours replaces. Keep what still holds and matters; the steps outrank it."
        parts.append(f"{about}\n{quote(clip(chr(10).join(lines), material.room))}")
    parts.append(_INSTRUCTIONS.format(example=newest, words=int(round(material.room / WORD, -1))))
    # Local servers take `<|im_end|>` and its like for the end of a turn, wherever it stands.
    return "\n\n".join(parts).replace("<|", "‹|")


def _fitted(material: Material, room: float, *, follows_request: bool) -> str:
    """Return the steps in `room` tokens. Each text is shortened by its weight, and the least are left out."""
    steps, cited = material.steps, {ref for line in material.earlier for ref in line.cites}
    longest = [SHORTEST if follows_request and step.ref in material.in_view else LONGEST for step in steps]
    weights = [_weight(step, len(steps) - 1 - i, step.ref in cited) for i, step in enumerate(steps)]

    def text(scale: float, old_scale: float) -> str:
        lengths = (
            (scale if step.is_new else min(scale, old_scale)) * w for step, w in zip(steps, weights, strict=True)
        )
        sized = zip(steps, map(int, map(min, lengths, longest)), strict=True)
        return "\n".join(_shown(step, length) for step, length in sized if length >= SHORTEST)

    scales = [0, *(1.15**power for power in range(80))]
    old = scales[bisect(scales, REREAD * material.room, key=lambda x: len(text(x, x)) - len(text(x, 0))) - 1]
    return text(scales[max(bisect(scales, room, key=lambda x: DEFAULT_METER.count(text(x, old))) - 1, 0)], old)


def _weight(step: StepText, age: int, is_cited: bool) -> float:
    is_narration = step.speaker == "agent" and len(step.text) < NARRATION and all(map(narrates, sentences(step.text)))
    weight = WEIGHTS["tool" if is_narration else step.speaker]
    weight *= (WANTED_WEIGHT if step.is_new or is_cited else 1) * (LATEST_WEIGHT if age < LATEST else 1)
    return weight if is_cited or step.speaker == "user" else weight / math.sqrt(1 + age / FADING)


def _shown(step: StepText, length: int) -> str:
    text, tail = step.text, length // 3
    if len(text) > length:
        text = f"{_LAST_WORD.sub('', text[: length - tail])} […] {_FIRST_WORD.sub('', text[-tail:])}"
    rows = "\n".join(filter(None, map(squeeze, text.splitlines())))
    return f"[{short(step.ref)}] {step.speaker}:\n{quote(rows)}"


def _lines_in(reply: str, steps: Sequence[StepText]) -> Iterator[StoryLine]:
    """Yield the lines of a reply, each under the latest heading. Brackets that name no step are part of the text."""
    refs, topic = {short(step.ref): step.ref for step in steps}, ""
    for row in reply.splitlines():
        row = _BULLET.sub("", row, count=1) if _BULLET.match(row) else row
        if heading := _HEADING.match(row):
            topic, row = heading[1].lower(), row[heading.end() :]
        cites: list[str] = []
        for found in _BRACKETS.finditer(row):
            if named := [refs[name] for name in map(str.strip, re.split("[,;]", found[1])) if name in refs]:
                cites, row = cites + named, row.replace(found[0], "")
        if cites:
            yield StoryLine(topic, row.strip(), tuple(cites))
