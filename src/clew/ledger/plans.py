"""The agent's latest to-do list and plan, with the status of each step."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Literal, NamedTuple

from clew.bounded import BoundedMap
from clew.decoding import load_json
from clew.ledger.english import NEGATES, WORK_VERBS, any_of
from clew.ledger.reading import Attempt
from clew.ledger.shell import SCRIPT_READ, TABLE
from clew.ledger.statements import intent_in, narrates, split_code
from clew.words import LINE_LIMIT, clip, encodable, sentences, squeeze, terms

STEPS_KEPT = 60  # of one list
RESTATED = 0.7  # share of a step's terms with which a sentence is about that step
SENTENCES_READ = 40  # of one reply, for steps that it calls done

_FIELDS = TABLE["to_do"]
_STATUS: dict[str, str] = {word: status for status, words in TABLE["to_do"]["statuses"].items() for word in words}
_BOXES = {" ": "open", "x": "done", "X": "done", "-": "in progress", "~": "in progress"}
_ITEM = re.compile(r"(?:#{2,4} |\*\*)?(?:(?:Step )?\d{1,2}[.):] |[-*] (?:\[(?P<box>[ xX~-])\] )?)\s*(?P<text>\S.*)")
_TICKED = re.compile(r"[✅✓✔☑]|\((?:already )?(?:done|completed?)\)|[-–:] (?:done|completed?)\W*$|^~~", re.IGNORECASE)
_NAMES_PLAN = any_of(r"plan(?=\W*$| is| to)|(?:next|remaining) steps|to-?do(?: list)?(?=\W*$)")
_IMPERATIVE = any_of(
    rf"^\W*(?:first,? |then,? )?(?:{WORK_VERBS}|modify|edit|check|verify|test|read|find|look|search|inspect|examine"
    r"|ensure|reproduce|locate|review|revert|restore|import|extract|pass|call|define|handle|clean|compare)"
)
_FOR_USER = any_of(r"you|your|please")
_DONE = any_of(r"done|completed?|finished|in place|(?:I|we)(?:'ve| have)(?: now| also| successfully)? \w+ed")
_NOT_YET = any_of(r"once|when|if|until|unless|as soon as|(?:be|almost|nearly|half|partly|partially) (?:done|complete)")
_NUMBERED = re.compile(r"\bsteps? (\d{1,2})(?:(, | and | ?[-–] ?| to )(\d{1,2}))?\b", re.IGNORECASE)


class Item(NamedTuple):
    text: str
    status: str = "open"  # or "in progress", "done" or "dropped"


class Plan(NamedTuple):
    ref: str
    position: int
    standing: Literal["approved", "not approved", "stated"]  # the last is a plan in prose, which nobody was asked about
    title: str
    steps: list[Item]
    text: str


class Plans:
    def __init__(self) -> None:
        self.to_do = BoundedMap[str, Item](STEPS_KEPT)  # by id, in the agent's order
        self.updated: Attempt | None = None  # the call that last changed the list
        self.plan: Plan | None = None

    def add_result(self, attempt: Attempt) -> None:
        given: Any = None
        if attempt.action.plans:
            with suppress(ValueError):
                given = load_json(attempt.action.call.arguments)
        if not isinstance(given, dict):
            return
        if text := _field(given, "plan"):
            if attempt.outcome.worked or attempt.outcome.status == "refused":
                title = next((line.lstrip("# ") for line in text.splitlines() if line.startswith("# ")), "")
                standing: Any = "approved" if attempt.outcome.worked else "not approved"
                self.plan = Plan(attempt.ref, attempt.position, standing, _plain(title), _outline(text), text)
        elif attempt.outcome.worked and not given.get("merge") and [] in map(given.get, _FIELDS["list"]):
            self.to_do.clear()
        elif attempt.outcome.worked and (found := list(islice(_entries(given, attempt.output), STEPS_KEPT))):
            if "status" not in given and "subject" not in given and not given.get("merge") and not _field(given, "id"):
                self.to_do.clear()
            for key, text, status in found:
                self._update(key, text, status)
            self.updated = attempt

    def add_reply(self, text: str, ref: str, position: int) -> None:
        """Take in the agent's prose, which may state a plan, or call steps of the last one done."""
        if steps := _stated(text[:SCRIPT_READ]):
            self.plan = Plan(ref, position, "stated", "", steps, "\n".join(step.text for step in steps))
        elif self.plan and _DONE.search(text, 0, SCRIPT_READ):
            said = [
                part for one in sentences(text[:SCRIPT_READ])[:SENTENCES_READ] for part in re.split("; |, now", one)
            ]
            for sentence in said:
                is_unsure = NEGATES.search(sentence) or _NOT_YET.search(sentence) or "?" in sentence
                if _DONE.search(sentence) and not (is_unsure or narrates(sentence)):
                    _tick(self.plan.steps, sentence)

    def _update(self, key: str, text: str, status: str) -> None:
        old = self.to_do.get(key)
        item = Item(_plain(text) or (old.text if old else f"#{key}"), status or (old.status if old else "open"))
        if old:
            self.to_do.update({key: item})  # which keeps its place
        else:
            self.to_do[key] = item


def _field(given: dict[str, Any], kind: str) -> str:
    values = (given.get(name) for name in _FIELDS[kind])
    return next((encodable(str(one)[:SCRIPT_READ]) for one in values if one and isinstance(one, str | int)), "")


def _entries(given: dict[str, Any], output: str) -> Iterator[tuple[str, str, str]]:
    """Yield the id, text and status of each item that a call lists, adds or updates. The last two may be empty."""
    listed = next((given[name] for name in _FIELDS["list"] if name in given), None)
    if isinstance(listed, str):
        yield from ((str(n), *item) for n, item in enumerate(_outline(listed[:SCRIPT_READ])))
    elif isinstance(listed, list):
        for n, one in enumerate(listed):
            fields = one if isinstance(one, dict) else {"content": one}
            yield _field(fields, "id") or str(n), _field(fields, "text"), _status(fields)
    elif "subject" in given or (_field(given, "id") and "status" in given):
        numbered = re.search(r'(?:#|"id": ?")(\w+)', output[:LINE_LIMIT])  # a new task gets its id in the result
        subject = _field({"subject": given.get("subject")}, "text")
        yield _field(given, "id") or (numbered[1] if numbered else subject), subject, _status(given)


def _status(fields: dict[str, Any]) -> str:
    return _STATUS.get(re.sub(r"[_-]", " ", str(fields.get("status")).lower()), "")


def _outline(text: str) -> list[Item]:
    """Return a document's steps: its boxes, else its numbered headings, else its outermost items."""
    found = list(filter(None, map(_ITEM.match, split_code(text)[0].splitlines())))
    boxes, headings = [one for one in found if one["box"]], [one for one in found if one[0][0] == "#"]
    numbered = [one for one in found if one[0][0].isdigit()]
    return [_item(one) for one in (boxes or headings or numbered or found)[:STEPS_KEPT]]


def _stated(reply: str) -> list[Item]:
    """Return the steps of the last list that a reply introduces as what the agent will do."""
    lists = [("", list[re.Match[str]]())]  # each with the sentence that leads to it
    for line in filter(str.strip, reply.splitlines()):
        if item := _ITEM.match(line):
            lists[-1][1].append(item)
        elif not line[0].isspace():
            lists.append((line.rstrip()[-LINE_LIMIT:], []))
    for line, items in reversed(lists):
        lead = sentences(line)[-1] if line and len(items) > 1 else ""
        introduces = (lead.rstrip("*").endswith(":") or line.startswith(("#", "**"))) and not _FOR_USER.search(lead)
        are_orders = 2 * sum(bool(_IMPERATIVE.match(item["text"])) for item in items) > len(items)
        is_plan = introduces and are_orders and (_NAMES_PLAN.search(lead) or intent_in([lead]))
        if is_plan or (len(items) > 1 and all(item["box"] for item in items)):
            return list(map(_item, items[:STEPS_KEPT]))
    return []


def _item(found: re.Match[str]) -> Item:
    return Item(_plain(found["text"]), "done" if _TICKED.search(found["text"]) else _BOXES[found["box"] or " "])


def _tick(steps: list[Item], sentence: str) -> None:
    """Mark as done the steps that a sentence names, by their numbers or their words."""
    numbers, said = set[int](), set(terms(sentence))
    for first, between, last in _NUMBERED.findall(sentence):
        is_range = between.strip() in ("-", "–", "to")
        numbers.update(range(int(first), int(last) + 1) if is_range else map(int, filter(None, (first, last))))
    for n, step in enumerate(steps):
        about = set(terms(step.text))
        if n + 1 in numbers or (len(about) > 1 and len(about & said) >= RESTATED * len(about)):
            steps[n] = step._replace(status="done")


def _plain(text: str) -> str:
    return clip(squeeze(text[: 2 * LINE_LIMIT].replace("**", "")).rstrip(":"), LINE_LIMIT)
