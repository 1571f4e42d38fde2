"""Answer a hook's event: record it in the run, and reply with what memory has to add."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from logging.handlers import QueueHandler
from queue import Empty, SimpleQueue
from typing import Any

from clew.decoding import Object, dig, text
from clew.errors import ClewError, described
from clew.formats.messages import Message
from clew.formats.recording import RunBuilder, said
from clew.formats.transcripts.files import read_recordings
from clew.integrations.agents import AGENTS
from clew.integrations.agents.agent import Agent, CallContext, HookEvent, call_ids
from clew.ledger.speakers import block, is_preamble, without_notes
from clew.memory import Memory
from clew.store.history import digest
from clew.store.interfaces import Cache
from clew.store.marks import DAY, delete_expired_marks, is_news, read_mark, set_mark
from clew.store.secrets.masking import mask
from clew.store.step import PROMPT_ROLES
from clew.store.users import OWNERS
from clew.window.hook_window import REPORTED_AGAIN, is_proxied, latest_calls
from clew.words import clip, quote, squeeze

TWICE_SECONDS = 2  # within which the same words are another hook's answer to the same event
QUIET_SECONDS = 600  # before the user hears of the same trouble again
INDEXING_SECONDS = 2  # at the start of a session, for what earlier ones left unindexed
LOCK_SECONDS = 15  # for a run that another process holds; after 20 a hook ends the resident, which others use too
TROUBLE_LENGTH = 400  # characters
_OWN_TOOL = re.compile(r"mcp_+(plugin_\w+_)?clew_")
_OWN_COMMAND = re.compile(r"\s*(\S*/)?clew (recall|ask|show)\b[^;&\n]*$")
logger = logging.getLogger("clew")


class Responder:
    """Answers the events of one store, from any thread. A hook has no terminal, so warnings go out with an answer."""

    def __init__(self, home: str, *, stays: bool = False) -> None:
        """Open the store. A responder that `stays` fills in the indexes between events."""
        self._memory, self._stays = Memory(home), stays
        self.store = self._memory.store
        self._warnings: SimpleQueue[logging.LogRecord] = SimpleQueue()
        self._handler = QueueHandler(self._warnings)
        self._handler.setLevel(logging.WARNING)
        logger.addHandler(self._handler)

    def answer(self, agent: str, payload: Object) -> str:
        answer: Object = {}
        try:
            self.store.reload_settings()
            if event := AGENTS[agent].read_event(payload):
                if self._stays:
                    self._memory.indexer.note_request()
                answer = _Handling(self._memory, AGENTS[agent], event).answer()
        except Exception as error:  # memory never breaks its host
            _warn(error)
        session = text(payload.get("session_id"))
        if news := [one for one in self._troubles() if is_news(self.store, session, one, seconds=QUIET_SECONDS)]:
            answer["systemMessage"] = "\n".join(f"Clew: {trouble}" for trouble in news)
        return json.dumps(answer)

    def close(self) -> None:
        self._memory.close()
        logger.removeHandler(self._handler)

    def _troubles(self) -> Iterator[str]:
        with suppress(Empty):
            while record := self._warnings.get_nowait():
                yield clip(squeeze(mask(record.getMessage())), TROUBLE_LENGTH)


class _Handling:
    """The work for one event."""

    def __init__(self, memory: Memory, agent: Agent, event: HookEvent) -> None:
        self._memory, self._store, self._agent, self._event = memory, memory.store, agent, event
        if event.kind == "start":
            self._store.create()
        self._run = memory.run(id=event.run, user=OWNERS, model=self._model())
        self._run.lock_seconds = LOCK_SECONDS

    def answer(self) -> Object:
        agent, event, run, words = self._agent, self._event, self._run, ""
        match event.kind:
            case "start":
                words = self._start()
            case "summary":
                self._keep_summary(agent.compaction(event).summary)
            case "compacted":
                words = self._once(run.restore(agent.compaction(event).summary or self._kept_summary()), TWICE_SECONDS)
                self._keep_summary("")
            case "prompt" if prompt := agent.words(event):
                words = self._report([{"role": "user", "content": prompt}])
            case "call" if reason := self._reason_to_stop():
                return agent.denial(event, reason)
            case "call" if agent.warns_before_call and not self._store.settings.stop_calls:
                words = self._once(self._warning(), TWICE_SECONDS)
            case "result":
                words = self._result()
            case "reply" | "last reply" if reply := agent.words(event):
                self._report_missed_calls()
                self._report([{"role": "assistant", "content": reply}], quietly=True)  # words would make it go on
        if event.kind in ("last reply", "end") and run.steps():
            run.finish()
        return agent.answer(event, words) if words else {}

    def _start(self) -> str:
        delete_expired_marks(self._store)
        if not (steps := self._run.steps()):
            if self._store.settings.archive:
                self._memory.earlier.catch_up(INDEXING_SECONDS)
            return self._once(self._run.brief())
        if is_proxied(steps):
            self._run.finish()  # its last session may not have ended in order, and this one may have no proxy
        else:
            self._run.warm_up()
        return ""

    def _keep_summary(self, summary: str) -> None:
        """Keep a summary for the event that follows it, which may go to another process. An empty one deletes it."""
        with suppress(OSError):  # without it, the ledger only repeats more
            kept = mask(summary).encode(errors="replace") if summary and self._run.steps() else None
            self._store.documents.put(Cache.SUMMARIES, digest(ascii(self._event.run)), kept)

    def _kept_summary(self) -> str:
        with suppress(OSError, ValueError):
            return (self._store.documents.get(Cache.SUMMARIES, digest(ascii(self._event.run))) or b"").decode()
        return ""

    def _reason_to_stop(self) -> str:
        """Return why the call must not be made, if so. No event will follow, so that is recorded as its result."""
        reason = self._run.objection(self._event.call)
        if not (reason or self._store.settings.stop_calls):
            return ""
        try:
            warning = self._warning()  # even beside a check, so that the trace has the reminder
            if reason := reason or warning:
                self._report(self._exchange(self._context(), reason), quietly=True)
        except Exception as error:  # an adopted check holds even if the call cannot be recorded
            _warn(error)
        return reason

    def _result(self) -> str:
        context = self._report_missed_calls()
        is_told = self._agent.warns_before_call or self._store.settings.stop_calls
        warning = "" if is_told else self._once(self._warning(), TWICE_SECONDS)
        result = _as_no_evidence(self._event, self._agent.result(self._event))
        return "\n".join(filter(None, [warning, self._report(self._exchange(context, result))]))

    def _report_missed_calls(self) -> CallContext:
        """Record the calls that only the transcript has, and return what it says of this event's."""
        context, steps = self._context(), self._run.steps()
        known = latest_calls(steps)
        for call, result in context.unreported if steps else ():
            if result["tool_call_id"] not in known:
                self._run.report([call, result], quietly=True)
        return context

    def _context(self) -> CallContext:
        turn = takewhile(lambda step: step.role != "user", reversed(self._run.steps()[-REPORTED_AGAIN:]))
        last_words = next((step.text for step in turn if step.role == "assistant" and step.text), "")
        return self._agent.context(self._event, last_words)

    def _exchange(self, context: CallContext, result: Any) -> list[Message]:
        """Return the call with its result. They are recorded together, so that calls made at once never part them."""
        built, call = RunBuilder(), self._event.call
        built.call(built.say("assistant", context.words, None), call["id"], *call["function"].values())
        result = result if context.exit_code is None else f"Exit code {context.exit_code}\n{text(result)}"
        flag = self._agent.failed(self._event) or None  # False would say that it worked, whatever its exit code
        built.result(call["id"], result, None, flag)
        return built.messages

    def _warning(self) -> str:
        return "" if is_proxied(self._run.steps()) else self._run.check(self._event.call) or ""

    def _report(self, messages: list[Message], *, quietly: bool = False) -> str:
        earlier = [] if self._run.steps() else _earlier(self._event)
        summary, time = self._agent.compaction(self._event)
        brief, added = self._run.report(messages, earlier, compacted_at=time, summary=summary, quietly=quietly)
        return "\n".join(filter(None, [self._once(brief), added]))

    def _once(self, words: str, seconds: float = DAY) -> str:
        """Return the words unless the run has had them lately, as when a hook is installed twice."""
        return words if words and is_news(self._store, self._event.run, words, seconds=seconds) else ""

    def _model(self) -> str | None:
        """Return the session's model. Some agents name it only at the start, before there is a run to keep it."""
        key, named = f"model-{digest(ascii(self._event.run))}", self._event.payload.get("model")
        kept = read_mark(self._store, key)
        if not (named and isinstance(named, str)):
            return kept
        with suppress(OSError, ClewError):
            if kept is None:
                set_mark(self._store, key, mask(named))
        return named


def _earlier(event: HookEvent) -> list[Message]:
    """Return what came before an event, in a session that is older than the hooks, or as a subagent's task."""
    messages: list[Message] = []
    with suppress(ClewError):
        recordings = list(read_recordings(event.transcript, lambda _: None)) if event.has_transcript else []
        messages = next((one.messages for one in recordings if one.id == event.run), [])
    messages = [one for one in messages if one["role"] not in PROMPT_ROLES]
    messages = [one for one in messages if not (one["role"] == "user" and is_preamble(said(one["content"])))]
    if event.kind in ("call", "result"):
        id = event.call["id"]
        messages = list(takewhile(lambda message: id not in call_ids(message), messages))
    while messages and messages[-1]["role"] == ("user" if event.kind == "prompt" else "assistant"):
        messages.pop()  # the event itself, if the transcript has it already
    return messages


def _as_no_evidence(event: HookEvent, result: Any) -> Any:
    """Return a result, marked as Clew's own words if it is what memory itself returned."""
    tool, command = text(event.payload.get("tool_name")), text(dig(event.payload, "tool_input", "command"))
    is_own = _OWN_TOOL.match(tool) or _OWN_COMMAND.match(command)
    return block("note", quote(said(result))) if is_own and without_notes(said(result)).strip() else result


def _warn(error: Exception) -> None:
    cause = str(error) if isinstance(error, OSError) else described(error)
    logger.warning("this step may be missing from memory: %s", cause)
