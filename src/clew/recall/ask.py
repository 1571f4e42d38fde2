"""Answer a question by the cheapest tier that can, and cache the answer."""

import hashlib
import logging
import re
import sqlite3
import unicodedata
from collections.abc import Callable
from contextlib import closing, suppress
from copy import copy
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from clew.errors import BadOutput, ClewError, ModelUnavailable, OverBudget
from clew.library.entry import Entry
from clew.library.refs import names_entry
from clew.models.llm import read_prompt
from clew.models.toolbox import Tool
from clew.recall.evidence import Evidence, gather, without_model
from clew.recall.hits import ENTRY, EQUIVALENT, EXACT, Answer
from clew.recall.search import Search
from clew.store.files.sqlite import Database, remove
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.store.users import Scope
from clew.times import period_in
from clew.words import clip, encodable, quote, squeeze

if TYPE_CHECKING:
    from clew.models.llm import Llm


# Whether two questions ask the same thing. A miss costs a search and a false match a wrong answer, so it errs to no.
#
# Words keep their order and their endings, and only those listed here are ever passed over.

_COURTESY = re.compile(
    r"^(?:(?:please|hey|hi|so|ok|okay|(?:can|could|would) you|(?:tell|remind) me|do you (?:know|remember)) )+| please$"
)
_SPELT_OUT = [
    (re.compile(r"\b(what|which|who|where|when|why|how)'s(?= (?:the|our|my|your|a|an|in|on)\b)"), r"\1 is"),
    (re.compile(r"\b(do|does|did|is|are|was|were|has|have|had|should|would|could)n't\b"), r"\1 not"),
    (re.compile(r"^which\b"), "what"),
]
_AFTER_WORD = re.compile(r"(?<=[\w)`'\"+#]),(?= )|[\s?!.。]+$")
_CAPITALISED = re.compile(r"[A-Z][a-z']+")  # any other use of capitals may matter: `-P`, `US`, `getId`


def family(question: str) -> str:
    """The same for equivalent questions, and for few others."""
    return " ".join(word[:2] for word in _words(question) if word != "does")


def equivalent(one: str, other: str) -> bool:
    first, second = _words(one), _words(other)
    return bool(first) and (first == second or _is_inverted(first, second) or _is_inverted(second, first))


def _words(question: str) -> list[str]:
    text = _AFTER_WORD.sub("", unicodedata.normalize("NFC", question).replace("’", "'").replace("？", "?"))
    text = _COURTESY.sub("", " ".join(word.lower() if _CAPITALISED.fullmatch(word) else word for word in text.split()))
    for short, long in _SPELT_OUT:
        text = short.sub(long, text)
    return [word for word in text.split() if word != "the"]


def _is_inverted(direct: list[str], reported: list[str]) -> bool:
    """As "what port does staging use" is of "(tell me) what port staging uses"."""
    if "does" not in direct or len(direct) != len(reported) + 1:
        return False
    at = direct.index("does")
    changed = [i for i, word in enumerate(direct[:at] + direct[at + 1 :]) if word != reported[i]]
    if len(changed) != 1 or changed[0] <= at:  # a subject stands between "does" and its verb
        return False
    verb = direct[changed[0] + 1]
    return reported[changed[0]] in (f"{verb}s", f"{verb}es", {"have": "has"}.get(verb))


FILE = "answers.sqlite"
KEPT = 1000  # answers of models, and as many others, so that free ones never push out those that were paid for
WAIT_SECONDS = 2  # for another writer; past that, answering afresh is quicker
_SCHEMA = """
    pragma secure_delete = on;
    create table if not exists answers (scope text, question text, family text, paid integer, kept blob);
    create unique index if not exists by_question on answers (scope, question);
    create index if not exists by_family on answers (family);
    create index if not exists by_price on answers (paid);
"""
_OLDEST = "select rowid from answers where paid = ? order by rowid desc limit -1 offset ?"
T = TypeVar("T")
logger = logging.getLogger("clew")


class CachedAnswer(msgspec.Struct, frozen=True):
    """An answer, with what it was made from."""

    question: str
    answer: Answer
    library: str  # its version when the answer was last known to hold
    runs: str | None  # theirs; None if the library settled it alone
    day: str = ""  # on which alone it holds, if the question has a date such as "yesterday"
    model: str = ""  # that gave it
    cited: dict[str, str] = {}  # the version of each entry that it rests on
    seen: dict[str, dict[str, str]] = {}  # for each search behind a model's answer, the version of each hit


class AnswerCache:
    def __init__(self, store: Store, folder: Path) -> None:
        self._database = Database(store, folder / FILE, _SCHEMA, lambda db: db, WAIT_SECONDS)

    def get(self, scope: Scope, question: str) -> list[CachedAnswer]:
        """What was answered to this caller for this question, and then to equivalent ones, the latest first."""
        query = (
            "select question, kept from answers where scope = ? and family = ? order by question = ? desc, rowid desc"
        )
        rows = self._use(lambda db: db.execute(query, (repr(scope), family(question), question)).fetchall()) or []
        with suppress(msgspec.DecodeError):  # another version of Clew wrote it
            same = (kept for asked, kept in rows if asked == question or equivalent(asked, question))
            return [msgspec.json.decode(kept, type=CachedAnswer) for kept in same]
        return []

    def put(self, scope: Scope, kept: CachedAnswer) -> None:
        def write(db: sqlite3.Connection) -> None:
            with db:
                row = repr(scope), kept.question, family(kept.question), bool(kept.model), msgspec.json.encode(kept)
                db.execute("replace into answers values (?, ?, ?, ?, ?)", row)
                db.execute(f"delete from answers where rowid in ({_OLDEST})", (bool(kept.model), KEPT))

        self._use(write)

    def clear(self) -> None:
        """Leave no trace of any answer, for any of the repository's worktrees."""
        self.close()
        for path in self._database.path.parent.parent.glob(f"*/{FILE}"):
            with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=WAIT_SECONDS)) as db:
                db.executescript("pragma secure_delete = on; delete from answers; pragma wal_checkpoint(truncate);")
            try:
                remove(path)
            except OSError as error:
                raise ClewError(f"cannot remove {error.filename}: {error.strerror}") from error

    def close(self) -> None:
        self._database.close()

    def _use(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        try:
            return self._database.use(work)
        except ClewError as error:
            logger.warning("answers are not cached: %s", error)
            return None


QUESTION_LENGTH = 2000  # characters
RIVAL = 0.25  # of the best entry's score, at which a new or edited one may change a model's answer


class Asker:
    """Safe to share between threads. `llm` is called only when there is something for a model to do."""

    def __init__(self, search: Search, llm: "Callable[[], Llm | None]") -> None:
        self._search, self._llm = search, llm
        self._shelf, self._traces = search.shelf, search.archive.traces
        self._cache = AnswerCache(self._traces.store, self._shelf.library.cache)
        self._runs: dict[Scope, tuple[object, str]] = {}  # of the latest caller

    def within(self, scope: Scope) -> Self:
        """Return a view that answers from what a caller may see, and from answers that were given to that caller."""
        view = copy(self)
        view._search = self._search.within(scope)
        view._shelf = view._search.shelf
        return view

    def ask(self, question: str) -> Answer:
        question = _checked(question)
        if not (self._shelf.exists() or self._search.has_runs()):
            return without_model(Evidence("absent", [], {}))
        # Versions are taken before searching, so that a write which comes meanwhile is noticed the next time.
        library = self._shelf.version()
        earlier = [kept for kept in self._cache.get(self._shelf.scope, question) if self._is_usable(kept)]
        for kept in earlier:
            if kept.library == library and (kept.runs is None or kept.runs == self._runs_version()):
                return self._served(kept, question)
        before, evidence = self._runs_version(), gather(self._search, question)
        runs = None if evidence.verdict == "sure" else before
        for kept in earlier:
            if self._still_holds(kept, question, evidence):
                self._cache.put(self._shelf.scope, replace(kept, library=library, runs=runs))
                return self._served(kept, question)
        day = date.today().isoformat() if period_in(question, date.today(), date.today()) else ""
        kept = CachedAnswer(question, without_model(evidence), library, runs, day)
        if evidence.verdict == "unsure":
            try:
                kept = self._with_model(kept, evidence)
            except (ModelUnavailable, BadOutput, OverBudget) as error:
                return replace(kept.answer, notice=str(error))
        self._cache.put(self._shelf.scope, kept)
        self._note_use(kept.answer)
        return kept.answer

    def clear(self) -> None:
        self._cache.clear()

    def close(self) -> None:
        self._cache.close()

    def _with_model(self, kept: CachedAnswer, evidence: Evidence) -> CachedAnswer:
        if (llm := self._llm()) is None:
            return kept
        from clew.recall.inquiry import Inquiry

        inquiry = Inquiry(llm.on_behalf(self._shelf.scope.user), self._search, kept.question, evidence)
        answer = inquiry.answer()
        searches = {query: gather(self._search, query) for query in inquiry.queries} | {kept.question: evidence}
        seen = {query: {hit.ref: found.version(hit) for hit in found.hits} for query, found in searches.items()}
        cited = {ref: inquiry.entries[ref].version for ref in answer.refs if ref in inquiry.entries}
        return replace(kept, answer=answer, model=llm.name, cited=cited, seen=seen)

    def _is_usable(self, kept: CachedAnswer) -> bool:
        """Not if a step behind it has gone, nor if it is mere evidence or another model's and a model can be asked."""
        if kept.day not in ("", date.today().isoformat()):
            return False
        if not all(names_entry(ref) or self._search.is_seen(ref) for ref in kept.answer.refs):
            return False
        if kept.answer.confident and not kept.model:
            return True
        try:
            llm = self._llm()
        except ModelUnavailable:
            return bool(kept.model)  # or else the question is put afresh, and the trouble reported
        return llm is None or llm.name == kept.model

    def _still_holds(self, kept: CachedAnswer, question: str, evidence: Evidence) -> bool:
        """After a write. A model's answer does if what it cites is as it was, and its searches find nothing new."""
        if not kept.model:
            return kept.answer == without_model(evidence)
        if evidence.verdict == "sure":
            return False
        if {entry.ref: entry.version for entry in self._entries(kept.answer)} != kept.cited:
            return False
        return not any(
            _has_news(evidence if query == question else gather(self._search, query), seen)
            for query, seen in kept.seen.items()
        )

    def _served(self, kept: CachedAnswer, question: str) -> Answer:
        self._note_use(kept.answer)
        return replace(kept.answer, tier=EXACT if kept.question == question else EQUIVALENT)

    def _note_use(self, answer: Answer) -> None:
        if answer.confident:
            self._shelf.library.note_use(self._entries(answer))

    def _entries(self, answer: Answer) -> list[Entry]:
        refs = list(filter(names_entry, answer.refs))
        return self._shelf.library.read(lambda listing: listing.among(refs)) if refs else []

    def _runs_version(self) -> str:
        """The same in every process. The catalogue's own version is quick to get, but one connection's alone."""
        if not self._search.has_runs():
            return ""
        catalogue, scope = self._traces.catalogue, self._shelf.scope
        version, known = catalogue.version(), self._runs.get(scope)
        if known is None or known[0] != version:
            sizes = sorted(catalogue.sizes(scope.users or None).items())
            known = version, hashlib.blake2b(repr(sizes).encode()).hexdigest()[:16]
            self._runs.clear()
            self._runs[scope] = known
        return known[1]


def _checked(question: object) -> str:
    """Secrets are masked before the question reaches the cache or a model."""
    if not isinstance(question, str) or not question.strip():
        raise ClewError("the question is empty; ask one in a sentence")
    if len(question) > QUESTION_LENGTH:
        raise ClewError(f"the question is over {QUESTION_LENGTH:,} characters; shorten it, or use `recall`")
    return squeeze(mask(encodable(question)))


def _has_news(evidence: Evidence, seen: dict[str, str]) -> bool:
    """Steps are in the evidence only if they speak to the question; entries may merely share a word with it."""
    best = max((hit.score for hit in evidence.hits if hit.kind == ENTRY), default=0)
    rivals = (hit for hit in evidence.hits if hit.kind != ENTRY or hit.score >= RIVAL * best)
    return any(seen.get(hit.ref) != evidence.version(hit) for hit in rivals)


ANSWER_LENGTH = 2400  # characters; the refs open the rest


class _Ask(Struct):
    question: Annotated[str, Meta(description="One question, in a sentence that makes sense on its own.")]


def asking_tool(ask: Callable[[str], Answer]) -> Tool:
    return Tool("memory_ask", read_prompt(__package__, "ask_tool"), _Ask, lambda given: _told(ask(given.question)))


def _told(answer: Answer) -> str:
    if not answer.covered:
        return answer.text
    rows = [
        answer.notice and f"No model's answer was used: {answer.notice}",
        "" if answer.confident else "Nothing in memory surely answers that. The best evidence:",
        quote(clip(answer.text, ANSWER_LENGTH)),
        "From " + ", ".join(f"[{ref}]" for ref in answer.refs) if answer.refs else "",
    ]
    return "\n".join(filter(None, rows))
