"""The model's tool calls, one to a line: `procedure [4] [8] words`.

Any chat model can write them, with no tool calling and nothing to escape or to close.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from clew.coach.model.prompts import cited
from clew.words import squeeze

EDITS = 3  # in one reply; any more are left out
LONGEST = 300  # characters of an item or a reminder, which leaves a reminder room for its refs
TOOLS = {"bank": ("status", "knowledge", "procedure", "delete"), "remind": ("remind",)}
SILENCE = {"bank": "none", "remind": "silent"}
_WRITE = re.compile(r"([a-z]+):? ?((?:\[\d{1,9}(?:, ?\d{1,9})*\],? ?)+)[:>]? ?(\S.*)", re.IGNORECASE)
_DELETE = re.compile(r"(delete):? #?(\d{1,9})()\.?", re.IGNORECASE)


class Call(NamedTuple):
    tool: str
    numbers: tuple[int, ...]  # of the steps that it cites; for `delete`, of the item
    text: str = ""

    @property
    def line(self) -> str:
        if self.tool == "delete":
            return f"delete #{self.numbers[0]}"
        return f"{self.tool} {cited(self.numbers)} {self.text}"


def read_reply(reply: str, phase: str) -> list[Call] | None:
    """No calls for silence, and None for a reply that is neither."""
    said = [squeeze(line) for line in reply.rpartition("</think>")[2].splitlines() if not line.startswith("```")]
    said = list(filter(None, said))
    if len(said) == 1 and said[0].strip("`*.\"'").lower() in SILENCE.values():
        return []
    calls = [call for line in said if (call := _call(line)) and call.tool in TOOLS[phase]]
    return calls[: EDITS if phase == "bank" else 1] if said and len(calls) == len(said) else None


def written(calls: Sequence[Call], phase: str) -> str:
    return "\n".join(call.line for call in calls) or SILENCE[phase]


def _call(line: str) -> Call | None:
    line = line.removeprefix("- ")
    found = _DELETE.fullmatch(line) or (None if line.lower().startswith("delete") else _WRITE.fullmatch(line))
    if not found or len(found[3]) > LONGEST:
        return None
    return Call(found[1].lower(), tuple(dict.fromkeys(map(int, re.findall(r"\d+", found[2])))), found[3])
