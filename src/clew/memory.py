"""An open store: the public API, and the one place that assembles its parts."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from clew.coach.coach import Coaches, chosen_mode
from clew.coach.cues.lessons import Enforcer
from clew.coach.experience import Experience
from clew.errors import ClewError
from clew.formats.history_reader import HistoryReader, Prompt
from clew.library.doses import chosen_dose
from clew.library.harness import is_trusted
from clew.library.lessons import LessonCache
from clew.models.encoders import Models
from clew.recall.earlier import Earlier
from clew.recall.hits import Hit
from clew.recall.indexer import Indexer, complete
from clew.recall.search import Search
from clew.run import Run, RunParts
from clew.store.index import Coverage
from clew.store.interfaces import View
from clew.store.marks import warn_once
from clew.store.overview import RunOverview, in_full, overviews
from clew.store.records import NOBODY
from clew.store.refs import checked_id
from clew.store.secrets.masking import mask
from clew.store.store import Store, find_store
from clew.store.traces import Traces
from clew.store.users import EVERYTHING, OWNERS, Name, User, as_stored, scope_of, scope_of_tools, scope_or, user_of
from clew.store.views import sync_all
from clew.window.dose import Dosing
from clew.window.policy import Policy, load_policy
from clew.window.written_story import Writer
from clew.writers import Writers

if TYPE_CHECKING:  # the library and what rests on it load at first use, so a program that only composes starts quickly
    from clew.library.entry import Entry
    from clew.library.lessons import Lesson
    from clew.library.library import Library
    from clew.library.operations import Batch, Result
    from clew.models.llm import Llm
    from clew.models.toolbox import Tools
    from clew.recall.ask import Asker
    from clew.recall.entries.search import EntrySearch
    from clew.recall.hits import Answer
    from clew.upkeep.forget.loss import ForgetReport
    from clew.upkeep.forget.plan import ForgetPlan
    from clew.upkeep.lessons.learn import LearnReport
    from clew.upkeep.prune import PruneReport
    from clew.upkeep.tidy import TidyReport
    from clew.window.layout import Watcher

T = TypeVar("T")


class Memory:
    """An open store. It is safe to share between threads, and beside other processes that use the same store.

    Its attributes are the parts that Clew's own commands and entry points use. Its methods are the public API.
    """

    def __init__(self, path: str | os.PathLike[str] | Store | None = None, *, llm: object = None) -> None:
        """Open the store at `path`, else at $CLEW_HOME, else the nearest `.clew`. It is made at the first write.

        `llm` is the language model for Clew's own calls, as a spec or a pydantic-ai model; by default, $CLEW_LLM.
        """
        self.store = store = path if isinstance(path, Store) else find_store(path)
        self.traces = Traces(store)
        # Each has the indexes open for itself, so that a request never waits behind a search or the background.
        search = partial(Search, self.traces, lambda: self.library, Models(store.settings))
        self.search, self.earlier = search(), Earlier(search(quick=True))
        self.indexer = Indexer(search(quick=True), Experience(store))
        self.stock = LessonCache(lambda: self.library if store.has_library() else None)
        self.coaching = Coaches(self.traces, lambda: self.llm, Enforcer(store, self.stock, is_trusted), self.stock)
        self.writers, reader = Writers(store, lambda: self.llm), HistoryReader(store.limits)
        self._parts = RunParts(self.traces, reader, self.earlier, self.coaching, self.writers, self.indexer)
        self._llm_choice = llm
        self._made: dict[str, Any] = {}
        self._making = threading.RLock()

    @property
    def library(self) -> "Library":
        from clew.library.library import Library

        return self._once("library", lambda: Library(self.store))

    @property
    def entries(self) -> "EntrySearch":
        return self.search.entries

    @property
    def llm(self) -> "Llm | None":
        from clew.models.llm import load_llm

        return self._once("llm", lambda: load_llm(self.store, self._llm_choice))

    @property
    def asker(self) -> "Asker":
        from clew.recall.ask import Asker

        return self._once("asker", lambda: Asker(self.search, lambda: self.llm))

    @property
    def views(self) -> list[View]:
        """The caches that `forget`, `prune`, `doctor` and `sync` keep up. The first two delete every other."""
        from clew.upkeep.lessons.extract import FindingsCache

        return [self.store.catalogue, *self.search.views, self.coaching.experience, FindingsCache(self.store)]

    def run(
        self,
        window: int | None = None,
        *,
        id: str | None = None,
        user: User = None,
        model: str | None = None,
        policy: str | Policy = "ranked",
        conversation: str | None = None,
        archive: bool | None = None,
        coach: bool | str | None = None,
        dose: str | None = None,
        writer: Writer | str | bool | None = None,
    ) -> Run:
        """Begin or resume a run.

        Args:
            window: The model's whole context, in tokens. With None, nothing is cut until the provider refuses.
            id: The run's name. Without one, the run is recognised from its messages.
            user: Whose run it is. It sees that user's earlier runs and entries, and no one else's.
            model: The model's name, kept with the run.
            policy: `ranked`, `gated`, `ledger`, `rag`, `none`, a promoted harness, a dotted path, or a policy itself.
            conversation: Your own id for the conversation. Unlike `id`, it may cover side calls too.
            archive: True makes a run with no user the owner's, with the owner's earlier runs and private entries.
                Otherwise it sees itself and the shared library. False adds nothing from outside the run.
            coach: `off`, `cues`, `model`, or a variant. By default $CLEW_COACH, or as the store's settings say.
            dose: Of lessons: `none`, `curated` or `full`. By default $CLEW_DOSE, or what was measured for the model.
            writer: Of the ledger's story: `off`, `model`, or your own. By default $CLEW_WRITER, or as the settings say.
        """
        if window is not None and (not isinstance(window, int) or window < 1):
            raise ClewError(f"the window must be a positive whole number of tokens, not {window!r}")
        scope, store = scope_of(user, archive), self.store
        caller, settings = self.traces.caller(id, conversation, model, scope.user), store.settings
        archive = settings.archive if archive is None else archive
        mode = chosen_mode(coach, settings.coach)
        dosing = Dosing(store, self.stock, caller.model, chosen_dose(dose, archive), scope)
        # With no window, as in a hook, nothing says when a cut is near; so only the caller can ask for a writer.
        teller = self.writers.chosen(writer) if window or writer else None
        return Run(self._parts, caller, scope, window, load_policy(policy, store), archive, mode, dosing, teller)

    def add_run(
        self,
        messages: Sequence[Any],
        *,
        id: str | None = None,
        user: User = None,
        model: str | None = None,
        success: bool | None = None,
    ) -> str:
        """Record a finished run, or what is new in it, and return its id. With no user, it is the owner's."""
        run = self.run(id=id, user=scope_or(user, OWNERS), model=model, archive=False, coach=False)
        run.observe(Prompt.of(messages), after=None)
        self.indexer.note_request()
        run.finish(success)
        return run.id

    def runs(self, *, user: User = None) -> list[RunOverview]:
        """List every run, or one user's, oldest first."""
        return overviews(self.store, None if user is None else scope_of(user).user)

    def recall(
        self,
        query: str,
        k: int = 10,
        *,
        user: User = None,
        deep: bool = False,
        run: str | None = None,
        kind: str | None = None,
        since: date | str | None = None,
        until: date | str | None = None,
    ) -> list[Hit]:
        """Return the `k` entries and steps of any run that best answer a query, best first.

        Args:
            user: Search only that user's runs and entries, and the shared library.
            deep: Rerank the first hits with a cross-encoder.
            run: Search this run alone.
            kind: `user`, `pasted`, `agent`, `call`, `tool` or `system` passages; `entry`; or `episode`, for runs.
            since: The earliest day or time.
            until: The last day or time.
        """
        if not isinstance(query, str) or not query.strip():
            raise ClewError("the query is empty; give a question or some words")
        if not isinstance(k, int) or k < 1:
            raise ClewError(f"k must be a positive whole number, not {k!r}")
        search = self.search.within(scope_or(user, EVERYTHING))
        return search.recall(query, k, deep=deep, run=run, kind=kind, since=since, until=until)

    def ask(self, question: str, *, user: User = None) -> "Answer":
        """Answer from the library and the runs, or from what one user may see, by the cheapest tier that can."""
        return self.asker.within(scope_or(user, EVERYTHING)).ask(question)

    def remember(
        self,
        text: str,
        path: str | None = None,
        *,
        title: str | None = None,
        tags: Sequence[str] = (),
        sources: Sequence[str] = (),
        private: bool = False,
        user: User = None,
    ) -> "Result":
        """File a text in the library. What is known is not stored twice, and a changed fact supersedes the old one.

        Args:
            path: A folder such as `infra/database`, or an entry's ref. Without one, it goes beside the most alike.
            sources: The refs of the steps, or the files or addresses, that it came from.
            private: Keep it out of git until you share it.
            user: Keep it among that user's private entries, which no other user is told.
        """
        from clew.library.operations import on_behalf, person
        from clew.upkeep.remember import remember

        scope = scope_of(user, archive=True)
        entries, author = self.entries.within(scope), on_behalf(person(private=private), scope.user)
        return remember(entries, author, text, path, title=title, tags=tags, sources=sources)

    def entry(self, ref: str) -> "Entry":
        """Open an entry, which counts as a use of it."""
        from clew.library.display import open_entry

        return open_entry(self.library, ref).entry

    def apply(self, operations: Sequence[Mapping[str, Any]], *, private: bool = False) -> "Batch":
        """Carry out all of these operations on the library, or none. Each gets a result."""
        from clew.library.operations import person

        if isinstance(operations, str) or not isinstance(operations, Sequence):
            raise ClewError(f"give a list of operations, not a {type(operations).__name__}")
        return self.library.apply(operations, person(private=private))

    def undo(self, batch: str | None = None) -> "Batch":
        """Take back a batch; by default, the latest that still stands."""
        from clew.library.operations import person

        return self.library.undo(None if batch is None else str(batch), person())

    def tools(
        self,
        author: str = "agent",
        *,
        run: Run | None = None,
        user: User = None,
        archive: bool | None = None,
        private: bool = False,
        ask: bool = False,
    ) -> "Tools":
        """Return function tools with which your agent searches, reads and curates memory.

        Args:
            run: They see what this run sees. With none of `run`, `user` and `archive`, they see the library alone.
            user: They see that user's runs and entries, and what they write is that user's.
            archive: True lets them see the owner's runs and entries, and the runs that have no user.
            private: Keep what they add out of git until you share it.
            ask: Add a tool that answers.
        """
        from clew.library.operations import Author, on_behalf
        from clew.models.toolbox import Tools
        from clew.recall.ask import asking_tool
        from clew.recall.tools import reading_tools
        from clew.upkeep.remember import writing_tools

        if run and (user, archive) != (None, None):
            raise ClewError("give `run` alone: it already says whose the tools are")
        scope = run.scope if run else scope_of_tools(user, archive, private=private)
        if private and scope.user == NOBODY:
            raise ClewError("a run with no user has no private entries; give the run `user` or `archive=True`")
        entries = self.entries.within(scope)
        writer = on_behalf(Author(mask(checked_id(author)), is_model=True, private=private), scope.user)
        reading = reading_tools(entries.library, partial(self.recall, user=scope), terse=False)
        asking = [asking_tool(partial(self.ask, user=scope))] if ask else []
        return Tools([*reading, *asking, *writing_tools(entries, writer)])

    def curate(
        self,
        text: str | None = None,
        *,
        file: str | os.PathLike[str] | None = None,
        run: str | None = None,
        private: bool = False,
    ) -> "Batch":
        """Have the language model file what is worth keeping in a text, a file or a run. A run's stays private."""
        from clew.upkeep.curator import Curator, read_material

        pieces = read_material(self.store, text, file, run)
        if self.llm is None:
            raise ClewError("curating needs a language model; set $CLEW_LLM, or use `remember`, which needs none")
        whose = run and user_of(self.store, in_full(self.store, run))
        entries = self.entries.within(as_stored(whose) if whose and whose != NOBODY else scope_of(None, archive=True))
        return Curator(entries, self.llm, private=private or run is not None).curate(pieces)

    def tidy(self, *, dry_run: bool = False) -> "TidyReport":
        """Merge duplicates, flag what needs a person, write maturity, and archive what has decayed."""
        from clew.upkeep.tidy import tidy

        return tidy(self.library, dry_run=dry_run)

    def forget(self, ref: str, *, dry_run: bool = False) -> "ForgetReport":
        """Remove an entry, a step or a run from everywhere in the store. It cannot be undone."""
        from clew.upkeep.forget.plan import plan_for_ref

        return self._forget(plan_for_ref(self.library, ref), dry_run=dry_run)

    def forget_user(self, name: Name, *, dry_run: bool = False) -> "ForgetReport":
        """Remove a user's runs and entries, and all that was made of them, from the store. It cannot be undone."""
        from clew.upkeep.forget.plan import plan_for_user

        return self._forget(plan_for_user(self.library, name), dry_run=dry_run)

    def prune(
        self, *, older_than: timedelta | str | None = None, max_size: int | str | None = None, dry_run: bool = False
    ) -> "PruneReport":
        """Delete old runs, oldest first. Entries and lessons keep their quotes. It cannot be undone.

        Args:
            older_than: Such as `90d`, since a run's last step. An imported run has its source's dates.
            max_size: Bytes, or such as `2GB`: the most that the remaining traces may take.
        """
        from clew.upkeep.prune import carry_out, plan

        planned = plan(self.store, older_than, max_size)
        if dry_run:
            return planned.report
        self.indexer.stop()
        return carry_out(self.store, self.views, planned)

    def learn(self, *, distil: bool = False, again: bool = False, dry_run: bool = False) -> "LearnReport":
        """Draw lessons from the runs that have not been read yet.

        Args:
            distil: Have the language model read the runs too.
            again: Read every run again. None counts twice.
            dry_run: Report, and neither write a lesson nor call a model.
        """
        from clew.upkeep.lessons.learn import learn

        llm = self.llm if distil else None
        if distil and llm is None:
            raise ClewError("distilling needs a language model; set $CLEW_LLM, or learn without it")
        return learn(self.library, self.coaching.experience, llm, again=again, dry_run=dry_run)

    def lessons(self) -> "list[Lesson]":
        """List every lesson, best first: the active, the proposed and the retired, each mainly by its support."""
        return list(self.stock.all())

    def guidance(self, task: str = "", *, user: User = None, model: str | None = None, dose: str | None = None) -> str:
        """Return the dose of lessons that a run would get, for a prompt that you build yourself. It may be empty."""
        dosing = Dosing(self.store, self.stock, model, chosen_dose(dose, archive=True), scope_or(user, OWNERS))
        note, notice = dosing.for_task(task)
        warn_once(self.store, notice)
        return note.text

    def sync(self, *, vectors: bool = True, progress: Callable[[Coverage], object] | None = None) -> Coverage:
        """Return once the indexes are complete, as far as the models can be had. Only this call downloads them."""
        self.indexer.stop()
        if vectors:  # an import asks for words alone, and is not kept waiting
            sync_all(self.store, self.views)
        return complete(self.search, vectors, progress or (lambda _: None))

    def sync_in_background(self) -> bool:
        """Keep the indexes up at low priority until `close`, as a run does. False if there is no store yet."""
        if exists := self.store.exists():
            self.indexer.note_request()
        return exists

    def watch(self, watcher: "Watcher") -> None:
        """Have a function told of each request that any run composes, and of each answer."""
        self._parts.watchers.append(watcher)

    def close(self) -> None:
        self.indexer.stop()
        self.coaching.close()
        self.writers.close()
        if "library" in self._made:
            self.library.close()
        self.search.close()
        self.earlier.close()
        self.traces.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def _forget(self, planned: "ForgetPlan", *, dry_run: bool) -> "ForgetReport":
        from clew.upkeep.forget.plan import carry_out

        if dry_run:
            return planned.report
        self.indexer.stop()
        report = carry_out(self.library, self.views, planned)
        sync_all(self.store, self.views)
        return report

    def _once(self, name: str, make: Callable[[], T]) -> T:
        with self._making:
            if name not in self._made:
                self._made[name] = make()
            made: T = self._made[name]
            return made
