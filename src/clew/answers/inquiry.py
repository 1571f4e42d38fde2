"""Putting a question to a language model: one call over the best hits, and if they do not answer, a loop with tools."""

from clew.answers.answer import AGENT, NOT_IN_MEMORY, ONE_CALL, Answer
from clew.answers.evidence import Evidence, leading
from clew.answers.grounding import Reply, check
from clew.curation.reading import reading_tools
from clew.curation.toolbox import Tools
from clew.errors import BadOutput
from clew.ledger.voices import readable
from clew.library.entry import Entry
from clew.library.paths import names_entry
from clew.llm.model import Llm
from clew.llm.prompts import read_prompt
from clew.recall.hits import Hit
from clew.recall.query import Filter
from clew.recall.search import Search
from clew.trace.masking import mask
from clew.words import clip, quote

HITS = 4  # under a thousand tokens, which is what a small model on a CPU reads in time
SHOWN = 700  # characters of an entry
WORTH_READING = 0.1  # of the best hit's score
TURNS = 8  # enough for a few searches and reads


class Inquiry:
    """One question's dealings with the model. Raises as `Llm` does."""

    def __init__(self, llm: Llm, search: Search, question: str, evidence: Evidence) -> None:
        self._llm, self._search, self._question = llm, search, question
        self.entries = dict(evidence.entries)  # as they were when the model saw them
        self.queries: list[str] = []  # that the model searched for
        hits = leading(evidence.hits, HITS, WORTH_READING)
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
        library, traces = self._search.shelf.library, self._search.archive.traces
        tools = Tools(reading_tools(library, self._find, traces, self._opened))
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
        return self._search.steps(query, count, Filter(), deep=False)

    def _opened(self, ref: str) -> None:
        self._looked = True
        if names_entry(ref):
            entry = self.entries[ref] = self._search.shelf.library.entry(ref)
            self._shown[ref] = "\n".join([entry.title, entry.summary, entry.text, *_history(entry)])
        elif step := self._search.archive.traces.step(ref):
            self._shown[ref] = f"{step.time[:10]}\n{readable(step)}"


def _in_context(hit: Hit, entry: Entry | None) -> str:
    """A step's passage with its day; a short entry whole, a long one's passage, and what either used to say."""
    if entry is None:
        return f"({hit.kind}, {hit.time[:10]}) {hit.text}"
    text = entry.text if len(entry.text) <= SHOWN else clip(hit.text, SHOWN)
    title = [] if entry.title.removesuffix("…") in text else [entry.title]
    return "\n".join([*title, text, *_history(entry)[-2:]])


def _history(entry: Entry) -> list[str]:
    return [f"No longer so, since {old.until[:10]}: {clip(old.text, SHOWN // 2)}" for old in entry.superseded]
