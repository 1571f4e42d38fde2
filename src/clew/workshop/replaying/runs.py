"""The reader `runs`: the store's runs, or a transcript file's, as tasks."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from clew.errors import ClewError
from clew.formats.files import read_recordings
from clew.formats.naming import is_session
from clew.formats.recording import Recording, said
from clew.formats.stored import recording_of
from clew.trace.browsing import overviews
from clew.trace.masking import mask_json
from clew.trace.store import Store
from clew.trace.trace import Trace
from clew.words import clip, squeeze
from clew.workshop.readers.files import options_of
from clew.workshop.replaying.needs import needs_past_window
from clew.workshop.spec import Count, Spec
from clew.workshop.task import Task
from clew.workshop.trial import fingerprint

PROMPT_LENGTH = 2000  # characters


class Options(Struct, forbid_unknown_fields=True):
    runs: Count = 60  # the latest that are tasks, in both splits together
    steps: Count = 200  # from the start of each, which take a second or two to replay


class _Runs(NamedTuple):
    parents: Mapping[str, str | None]  # every run by its id, oldest first, with the one that it came from
    recording: Callable[[str], Recording]


def read(spec: Spec, path: Path | None, store: Store) -> list[Task]:
    options = options_of(spec, Options)
    if (window := spec.agent.window) is None:
        raise ClewError("replaying runs needs a window; set agent.window")
    tasks = list(islice(_tasks(_in_file(path) if path else _in_store(store), window, options.steps), options.runs))
    if not tasks:
        raise ClewError(
            f"no run in {path or store.home} outgrows a window of {window:,} tokens and has room beside its task; "
            "bring some in with `clew import`, or set tasks.file or agent.window"
        )
    return tasks[::-1]


def _tasks(runs: _Runs, window: int, steps: int) -> Iterator[Task]:
    """Newest first. The messages are no `history`, which would be embedded and put behind the agent."""
    for id in reversed(list(runs.parents)):
        recording = runs.recording(id)
        messages = recording.messages[:steps]
        replies = [end for end, message in enumerate(messages, 1) if message.get("role") == "assistant"]
        messages = messages[: max(replies, default=0)]
        if any(needs_past_window(messages, recording.tools, window)):
            prompt = clip(mask_json(_opening(recording)), PROMPT_LENGTH) or id
            data = {"messages": messages, "tools": recording.tools, "window": window}
            yield Task(id, prompt, data=data, source=_source(id, runs))


def _source(id: str, runs: _Runs) -> str:
    """Forks and subagents go with the run that they came from, and runs that open alike go together."""
    passed = set()
    while id not in passed and (parent := runs.parents.get(id) or _session(id, runs)):
        passed.add(id)
        id = parent
    opening = _opening(runs.recording(id)) if id in runs.parents else ""
    return f"run-{fingerprint(opening or id)}"


def _session(id: str, runs: _Runs) -> str | None:
    """A subagent's id is its session's, a dot, and its own."""
    session = id.rpartition(".")[0]
    return session if session in runs.parents or is_session(session) else None


def _opening(recording: Recording) -> str:
    """All that the user said before the first reply. The first message alone is often the same in every run."""
    opening = takewhile(lambda message: message.get("role") != "assistant", recording.messages)
    return squeeze(" ".join(said(message.get("content")) for message in opening if message.get("role") == "user"))


def _in_file(path: Path) -> _Runs:
    recordings: dict[str, Recording] = {}
    for number, recording in enumerate(read_recordings(path), 1):
        recordings[f"{recording.id}-{number}" if recording.id in recordings else recording.id] = recording
    return _Runs(dict.fromkeys(recordings), recordings.__getitem__)


def _in_store(store: Store) -> _Runs:
    parents: dict[str, str | None] = {}
    firsts: dict[str, str] = {}  # of each conversation
    for run in overviews(store):
        first = firsts.setdefault(run.conversation, run.id) if run.conversation else run.id
        parents[run.id] = run.parent.rpartition(":")[0] if run.parent else None if first == run.id else first
    return _Runs(parents, cache(lambda id: recording_of(Trace(store, id))))
