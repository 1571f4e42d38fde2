"""Put a question to a language model, and check its reply against what it was shown."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from clew.errors import BadOutput
from clew.ledger.grounding import support
from clew.ledger.speakers import readable
from clew.library.entry import Entry
from clew.library.refs import names_entry
from clew.models.llm import Llm, read_prompt
from clew.models.toolbox import Tools
from clew.recall.hits import AGENT, NOT_IN_MEMORY, ONE_CALL, Answer, Hit
from clew.recall.search import Search
from clew.recall.tools import reading_tools
from clew.store.secrets.masking import mask
from clew.words import clip, quote, terms

LONGEST = 2000  # characters of an answer
FROM_SOURCES = 0.6  # of the terms that an answer adds to the question; the rest may be its own wording
SHOWN = 700  # characters of an entry
TURNS = 8  # enough for a few searches and reads
_CHOICE = re.compile(r"\bor\b|还是", re.IGNORECASE)
_YES_OR_NO = re.compile(r"(?:yes|no)\b|是|不", re.IGNORECASE)
_ASKS_OPENLY = re.compile(r"\W*(?:what|which|who|whose|where|when|why|how)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Reply:
    answer: str
    refs: list[str]

    @property
    def declines(self) -> bool:
        return self.answer.strip(" .\n").lower() in ("", "unknown")

    @property
    def cited(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(ref.strip(" []") for ref in self.refs))


def check(reply: Reply, question: str, shown: Mapping[str, str]) -> None:
    """Refuse a reply that the text `shown` for its refs does not support. A refusal is worded for the model."""
    if reply.declines:
        return
    if not reply.cited or not shown.keys() >= set(reply.cited):
        # The valid refs are not listed, or a weak model would copy one for an answer that it made up.
        raise BadOutput('copy the whole ref in square brackets above the passage that states it, or answer "unknown"')
    if len(reply.answer) > LONGEST:
        raise BadOutput("the answer is too long; give a few sentences at most")
    answer = reply.answer.strip()
    for ref in reply.cited:
        answer = answer.replace(ref, " ")
    source = "\n".join([question, *reply.cited, *(shown[ref] for ref in reply.cited)])
    found = support(answer, source, ignoring=set(terms(question)))
    if found.invented:
        raise BadOutput(f"{clip(found.invented[0], 80)!r} is not in the passages that you cite")
    added = found.held | found.missing
    if not added and not _CHOICE.search(question) and (_ASKS_OPENLY.match(question) or not _YES_OR_NO.match(answer)):
        raise BadOutput("the answer adds nothing to the question")
    if found.share < FROM_SOURCES:
        raise BadOutput("the passages that you cite do not say that; keep to their words, or cite the one that does")


class ModelInquiry:
    """One call over the best hits, and if they do not answer, a loop with tools. It raises as `Llm` does."""

    def __init__(self, llm: Llm, search: Search, question: str, hits: list[Hit], entries: Mapping[str, Entry]) -> None:
        self._llm, self._search, self._question = llm, search, question
        self.entries = dict(entries)  # as they were when the model saw them
        self.queries: list[str] = []  # that the model searched for
        self._shown = {hit.ref: _in_context(hit, self.entries.get(hit.ref)) for hit in hits}
        passages = "\n\n".join(f"[{ref}]\n{quote(text)}" for ref, text in self._shown.items())
        self._prompt = read_prompt(__package__, "question").format(passages=passages, question=question)
        self._looked = False

    def answer(self) -> Answer:
        reply = self._llm.complete("ask", read_prompt(__package__, "answering"), self._prompt, Reply, check=self._check)
        tier = ONE_CALL
        if reply.declines:
            reply, tier = self._investigate(), AGENT
        if reply.declines:
            return Answer(NOT_IN_MEMORY, tier, covered=False)
        return Answer(mask(reply.answer.strip()), tier, reply.cited)

    def _investigate(self) -> Reply:
        tools = Tools(reading_tools(self._search.entries.library, self._find, self._opened))
        instructions = read_prompt(__package__, "investigating")
        # The hits are named and not quoted again: a small model that sees them answers from them, and calls no tool.
        task = read_prompt(__package__, "search").format(refs=", ".join(self._shown), question=self._question)
        return self._llm.work(
            "ask", instructions, task, tools.schemas, tools.dispatch, Reply, check=self._check_last, turns=TURNS
        )

    def _check(self, reply: Reply) -> None:
        check(reply, self._question, self._shown)

    def _check_last(self, reply: Reply) -> None:
        if reply.declines and not self._looked:
            raise BadOutput("call memory_search before you give up")
        self._check(reply)

    def _find(self, query: str, count: int) -> list[Hit]:
        self._looked = True
        self.queries.append(mask(query))
        return self._search.recall(query, count)

    def _opened(self, ref: str) -> None:
        self._looked = True
        if names_entry(ref):
            entry = self.entries[ref] = self._search.entries.library.entry(ref)
            self._shown[ref] = "\n".join([entry.title, entry.summary, entry.text, *_history(entry)])
        elif step := self._search.traces.step(ref):
            self._shown[ref] = f"{step.time[:10]}\n{readable(step)}"


def _in_context(hit: Hit, entry: Entry | None) -> str:
    """Return a step's passage with its day, or a short entry or a long one's passage with what it used to say."""
    if entry is None:
        return f"({hit.kind}, {hit.time[:10]}) {hit.text}"
    text = entry.text if len(entry.text) <= SHOWN else clip(hit.text, SHOWN)
    title = [] if entry.title.removesuffix("…") in text else [entry.title]
    return "\n".join([*title, text, *_history(entry)[-2:]])


def _history(entry: Entry) -> list[str]:
    return [f"No longer so, since {old.until[:10]}: {clip(old.text, SHOWN // 2)}" for old in entry.superseded]
