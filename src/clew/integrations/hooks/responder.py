"""Answer a hook's event: record it in the run, and reply with what memory has to add."""

import json
import logging
import threading
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from clew.errors import ClewError, described
from clew.formats.messages import Message
from clew.formats.recording import RunBuilder
from clew.formats.source import Object, text
from clew.integrations.agents import agent as transcripts
from clew.integrations.agents.agent import HookEvent, read_event
from clew.live import LiveRun
from clew.shared import Shared
from clew.store.history import digest
from clew.store.secrets.masking import mask
from clew.store.settings import read_settings
from clew.store.store import Store, find_store
from clew.words import clip, squeeze

KEPT_SECONDS = 86_400
_unmarked: dict[Path, float] = {}  # when things were said while the store could not be written


def is_news(store: Store, run: str, words: str, seconds: float = KEPT_SECONDS) -> bool:
    """Whether these words have not gone to a run for so long. If so, they count as said now."""
    mark = store.cache / "said" / digest(ascii([run, words]))
    with suppress(OSError, ClewError):
        store.create()
        with store.lock("hooks:said"):
            if mark.exists() and time.time() - mark.stat().st_mtime < seconds:
                return False
            mark.parent.mkdir(exist_ok=True)
            mark.touch()
            return True
    if is_due := time.time() - _unmarked.get(mark, 0) >= seconds:
        _unmarked[mark] = time.time()
    return is_due


def model_of(store: Store, run: str, named: str | None) -> str | None:
    """Claude Code names its model at the start of a session alone, before there is a run to keep it."""
    mark = store.cache / "said" / f"model-{digest(ascii(run))}"
    with suppress(OSError, UnicodeError):
        if not named:
            return mark.read_text(encoding="utf-8") or None
        if not mark.exists():
            mark.parent.mkdir(exist_ok=True)
            mark.write_text(mask(named), encoding="utf-8")
    return named


def sweep(store: Store) -> None:
    for mark in store.cache.glob("said/*"):
        with suppress(OSError):
            if time.time() - mark.stat().st_mtime > KEPT_SECONDS:
                mark.unlink()


TWICE_SECONDS = 2  # within which the same words are another hook's answer to the same event
QUIET_SECONDS = 600  # before the user hears of the same trouble again
INDEXING_SECONDS = 2  # at the start of a session, for what earlier ones left unindexed
TROUBLE_LENGTH = 400  # characters
logger = logging.getLogger("clew")


class Words(NamedTuple):
    context: str = ""  # for the model
    stop: bool = False  # the context is the reason why a call is not made


class Responder:
    """Answers the events of one store, from any number of threads."""

    def __init__(self, home: str, *, stays: bool = False) -> None:
        """One that `stays` fills in the indexes between events."""
        self._stays = stays
        self._store = find_store(home)
        self.settings = self._store.settings
        self._shared = Shared(self._store)
        self._troubles = _Troubles()
        logger.addHandler(self._troubles)

    def answer(self, agent: str, payload: Object) -> str:
        answer: Object = {}
        try:
            self.settings = read_settings(self._store.home / "clew.toml")
            if event := read_event(agent, payload):
                answer = _for_agent(event, self._words(transcripts.attributed(event)))
        except Exception as error:  # memory never breaks its host
            logger.warning("this step may be missing from memory: %s", _cause(error))
        is_new = partial(is_news, self._store, text(payload.get("session_id")), seconds=QUIET_SECONDS)
        if troubles := list(filter(is_new, self._troubles.take())):
            answer["systemMessage"] = "\n".join(f"Clew: {trouble}" for trouble in troubles)
        return json.dumps(answer)

    def close(self) -> None:
        self._shared.close()
        logger.removeHandler(self._troubles)

    def _words(self, event: HookEvent) -> Words:
        if event.kind == "start":
            self._store.create()  # first, or the model that this event names could not be kept
        run = LiveRun(self._shared, self.settings, event.run, model_of(self._store, event.run, event.model))
        context = ""
        if self._stays:
            self._shared.filler.note_request()
        match event.kind:
            case "start":
                context = self._start(event, run)
            case "compacted":
                context = self._once(event, run.restore(), TWICE_SECONDS)
            case "call" if objection := run.objection(event.call):
                return self._stopped(event, run, objection)
            case "call" if self.settings.stop_calls or event.agent != "gemini":
                return self._before(event, run)
            case "result":
                context = self._after(event, run)
            case "prompt" if event.words:
                context = self._add(event, run, [{"role": "user", "content": event.words}])
            case "reply" if event.words:
                self._reply(event, run)
        if event.name in ("SessionEnd", "SubagentStop") and not run.is_new:
            run.finish()
        return Words(context)

    def _start(self, event: HookEvent, run: LiveRun) -> str:
        sweep(self._store)
        if run.is_new:
            deadline = time.monotonic() + INDEXING_SECONDS
            while self.settings.archive and not self._shared.earlier.archive.catch_up() and time.monotonic() < deadline:
                time.sleep(0.01)  # another process may be at work on it
            return self._once(event, run.brief())
        if run.is_proxied:
            run.finish()  # its last session may not have ended in order, and this one may have no proxy
        run.resume()
        return ""

    def _before(self, event: HookEvent, run: LiveRun) -> Words:
        warning = self._warning(event, run)
        if warning and self.settings.stop_calls:  # no event will follow, so this is the call's result
            self._add(event, run, _exchange(event, transcripts.lately(event), warning), quietly=True)
            return Words(warning, stop=True)
        return Words(self._once(event, warning, TWICE_SECONDS))

    def _stopped(self, event: HookEvent, run: LiveRun, objection: str) -> Words:
        """An adopted check holds even if the call cannot be recorded."""
        try:
            self._warning(event, run)  # so that the trace has the reminder
            self._add(event, run, _exchange(event, transcripts.lately(event), objection), quietly=True)
        except Exception as error:
            logger.warning("this step may be missing from memory: %s", _cause(error))
        return Words(objection, stop=True)

    def _after(self, event: HookEvent, run: LiveRun) -> str:
        _add_unreported(run, lately := transcripts.lately(event))
        warning = ""
        if event.agent == "gemini":
            # It takes no words before a call; and with no ids, only the run shows which call was a reply's first.
            warning = "" if self.settings.stop_calls else self._warning(event, run)
            lately = lately._replace(words="") if lately.words == run.last_words else lately
        return _joined(self._once(event, warning, TWICE_SECONDS), self._add(event, run, _exchange(event, lately)))

    def _reply(self, event: HookEvent, run: LiveRun) -> None:
        """Nothing is said, as that would make the agent go on."""
        _add_unreported(run, lately := transcripts.lately(event))
        # Gemini CLI joins all of a turn's replies, and the earlier ones were recorded with their calls.
        is_last = event.agent == "gemini" and lately.words.strip() and squeeze(lately.words) in squeeze(event.words)
        self._add(
            event, run, [{"role": "assistant", "content": lately.words if is_last else event.words}], quietly=True
        )

    def _warning(self, event: HookEvent, run: LiveRun) -> str:
        return "" if run.is_proxied else run.check(event.call) or ""

    def _add(self, event: HookEvent, run: LiveRun, messages: list[Message], *, quietly: bool = False) -> str:
        compacted = transcripts.compacted(event) if event.agent == "gemini" else ""
        brief, note = run.add(messages, partial(transcripts.earlier, event), compacted=compacted, quietly=quietly)
        return _joined(self._once(event, brief), note)

    def _once(self, event: HookEvent, words: str, *seconds: float) -> str:
        return words if words and is_news(self._store, event.run, words, *seconds) else ""


def answer_alone(home: str, agent: str, payload: Object) -> str:
    with closing(Responder(home)) as responder:
        return responder.answer(agent, payload)


def _add_unreported(run: LiveRun, lately: transcripts.Lately) -> None:
    for exchange in () if run.is_new else run.unknown(lately.exchanges):
        run.add(exchange, list, quietly=True)


def _exchange(event: HookEvent, lately: transcripts.Lately, in_place: str = "") -> list[Message]:
    """A call and its result are recorded together, so that calls which run at once never part them."""
    draft, call = RunBuilder(), event.call
    words, code, _ = lately
    draft.call(draft.say("assistant", words, None), call["id"], *call["function"].values())
    result = in_place or event.result
    draft.result(call["id"], f"Exit code {code}\n{text(result)}" if code is not None else result, None, event.failed)
    return draft.messages


def _for_agent(event: HookEvent, words: Words) -> Object:
    """No answer ever holds an approval, which would skip the user's own."""
    if not words.context:
        return {}
    if not words.stop:
        return {"hookSpecificOutput": {"hookEventName": event.name, "additionalContext": words.context}}
    if event.agent == "gemini":
        return {"decision": "deny", "reason": words.context}
    refusal = {"permissionDecision": "deny", "permissionDecisionReason": words.context}
    return {"hookSpecificOutput": {"hookEventName": event.name, **refusal}}


def _joined(*texts: str) -> str:
    return "\n".join(filter(None, texts))


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, OSError) else described(error)


class _Troubles(logging.Handler):
    """A hook has no terminal, so what Clew logs goes out with the next answer."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._unsaid: dict[str, None] = {}
        self._taking = threading.Lock()

    def emit(self, record: logging.LogRecord) -> None:
        with self._taking:
            self._unsaid[clip(squeeze(mask(record.getMessage())), TROUBLE_LENGTH)] = None

    def take(self) -> list[str]:
        with self._taking:
            taken, self._unsaid = self._unsaid, {}
        return list(taken)
