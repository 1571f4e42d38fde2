"""Replay recorded runs with no model: their cost, and the shipped spec `replay`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from clew.errors import ClewError
from clew.formats.dialects.prompt import Prompt
from clew.formats.history_reader import HistoryReader
from clew.formats.messages import Message, read_message, tools_size
from clew.formats.recording import Recording, recording_of, said
from clew.formats.transcripts.files import read_recordings
from clew.formats.transcripts.run_ids import is_session
from clew.memory import Memory
from clew.store.files.runs import Log
from clew.store.overview import overviews
from clew.store.records import Cut, Note, Short
from clew.store.refs import new_id
from clew.store.secrets.masking import mask_json
from clew.store.step import Step
from clew.store.store import Store
from clew.store.trace import Trace
from clew.store.users import OWNERS
from clew.window.layout import cached_cost
from clew.window.meter import DEFAULT_METER, Meter, room_for_input
from clew.window.policy import Policy
from clew.words import clip, lines, names, squeeze
from clew.workshop.spec.schema import Count, Spec, Task
from clew.workshop.spec.tables import options_of
from clew.workshop.trials.agents import Trial
from clew.workshop.trials.trial import fingerprint


class ReplayCost(Struct):
    tokens: list[int]  # of each request
    cost: float  # in tokens at the plain price


class Replay(Struct):
    id: str
    run: str
    steps: int
    sent: ReplayCost
    full: ReplayCost  # had the whole history been sent each time
    cuts: list[Cut]
    notes: list[Note]
    shortened: list[str]


def replay(recording: Recording, store: Store, window: int, policy: Policy, advance: Callable[[], None]) -> Replay:
    """Compose a request wherever the recording has a reply, and once at its end if it stops short of one."""
    messages, meter = recording.messages, DEFAULT_METER
    turns = HistoryReader().read(Prompt.of(messages, format="chat")).turns
    known = {id(message): meter.tokens(turn.size) for message, turn in zip(messages, turns, strict=True)}

    def tokens(message: Any) -> float:
        return known.get(id(message)) or meter.tokens(read_message(message).size)

    overhead = meter.tokens(tools_size(recording.tools))
    sent, full = _Till(tokens, overhead), _Till(tokens, overhead)
    roles = [turn.step.role for turn in turns]
    # A name of its own and no archive, so that what the store holds already cannot change the figures.
    with Memory(store.home) as memory:
        run = memory.run(window, id=new_id(), user=OWNERS, model=recording.model, policy=policy, archive=False)
        for end, role in enumerate([*roles[1:], None], 1):
            if role == "assistant" or (role is None and (roles[-1] != "assistant" or end == 1)):
                sent.add(run.compose(messages[:end], tools=recording.tools))
                full.add(messages[:end])
            elif role is None:
                run.record({"choices": [{"message": messages[-1]}]})
            advance()
        run.finish(recording.success)
    result = Replay(recording.id, run.id, len(messages), sent.bill, full.bill, [], [], [])
    for record in Log(store.trace_file(run.id)).read():
        match record:
            case Cut():
                result.cuts.append(record)
            case Note():
                result.notes.append(record)
            case Short():
                result.shortened.append(record.step)
    return result


class _Till:
    """Prices each request by the messages that it shares with the start of the one before."""

    def __init__(self, tokens: Callable[[Any], float], overhead: float) -> None:
        self.bill = ReplayCost([], 0.0)
        self._tokens = tokens
        self._last: list[Any] = []
        self._totals = [overhead]

    def add(self, request: list[Any]) -> None:
        shared = len(self._last)
        if request[:shared] != self._last:
            shared = next((i for i, pair in enumerate(zip(self._last, request, strict=False)) if pair[0] != pair[1]), 0)
        cached = self._totals[shared] if self._last else 0
        self._totals[shared:] = accumulate(map(self._tokens, request[shared:]), initial=self._totals[shared])
        self._last = request
        self.bill.tokens.append(round(self._totals[-1]))
        self.bill.cost += cached_cost(self._totals[-1], cached)


# Characters on each side of a name that must be shown with it. A bare list of names tells a model nothing.
CONTEXT = 10
LARGEST_TASK = 0.75  # of the window's room; beside a larger one, no policy has anything to decide


class Need(NamedTuple):
    name: str
    sightings: tuple[str, ...]  # the name as it stood in earlier lines, oldest first

    def is_met(self, shown: str) -> bool:
        return self.name in shown and any(sighting in shown for sighting in self.sightings)


def needs_past_window(messages: Sequence[Message], tools: Any, window: int) -> Iterator[tuple[int, list[Need]]]:
    """The place and the needs of each reply that has some, and whose history did not fit. No policy has a say."""
    meter, turns = Meter(), list(map(read_message, messages))
    steps, room = [turn.step for turn in turns], room_for_input(window, None) - meter.tokens(tools_size(tools))
    before = list(accumulate((meter.tokens(turn.size) for turn in turns), initial=0.0))
    if before[-1] > room and before[_task_end(steps)] <= LARGEST_TASK * room:
        yield from ((at, needs) for at, needs in enumerate(_needs(steps)) if needs and before[at] > room)


def _needs(steps: Sequence[Step]) -> Iterator[list[Need]]:
    """For each step, the paths, ids and symbols that the agent acts on, an earlier step held, and the task did not."""
    given = {name for step in steps[: _task_end(steps)] for name in names(step.full_text)}
    seen: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for step in steps:
        action = ("\n".join(call.text for call in step.calls) or step.text) if step.role == "assistant" else ""
        used = names(action) - {call.name for call in step.calls}  # a tool's name comes with its definition
        yield [Need(name, tuple(seen[name])) for name in sorted(used) if name in seen]
        for line in map(squeeze, lines(step.full_text)):
            for name in names(line) - given:
                at = line.index(name)
                seen[name][line[max(at - CONTEXT, 0) : at + len(name) + CONTEXT].strip()] = None


def _task_end(steps: Sequence[Step]) -> int:
    return next((end for end, step in enumerate(steps, 1) if step.role == "user"), 0)


LOSSES_LISTED = 300


class Loss(Struct):
    position: int  # of the reply that needed it, from 0
    name: str
    seen: str  # its latest sighting


class Showing(Struct):
    needs: int
    met: int
    lost: list[Loss]


def play(task: Task, trial: Trial) -> str:
    messages, tools = task.data["messages"], task.data.get("tools")
    needed = dict(needs_past_window(messages, tools, task.data["window"]))
    texts = {id(message): _text(message) for message in messages}
    run, lost = trial.run(), []
    for at, message in enumerate(messages):
        if at and message.get("role") == "assistant":
            request = run.compose(messages[:at], tools=tools)
            shown = "\n".join(texts.get(id(one)) or _text(one) for one in request) if at in needed else ""
            lost += [Loss(at, need.name, need.sightings[-1]) for need in needed.get(at, ()) if not need.is_met(shown)]
    run.record({"choices": [{"message": messages[-1]}]})  # so that the trace holds every reply that was scored
    needs = sum(map(len, needed.values()))
    return msgspec.json.encode(Showing(needs, needs - len(lost), lost[:LOSSES_LISTED])).decode()


def share_met(task: Task, answer: str, folder: Path) -> float:
    try:
        showing = msgspec.json.decode(answer, type=Showing)
    except msgspec.DecodeError:
        return 0.0
    return showing.met / max(showing.needs, 1)


def _text(message: object) -> str:
    return squeeze(read_message(message).step.full_text)


PROMPT_LENGTH = 2000  # characters


class ReplayOptions(Struct, forbid_unknown_fields=True):
    runs: Count = 60  # the latest that are tasks, in both splits together
    steps: Count = 200  # from the start of each, which take a second or two to replay


class _Runs(NamedTuple):
    parents: Mapping[str, str | None]  # every run by its id, oldest first, with the one that it came from
    recording: Callable[[str], Recording]


def read(spec: Spec, path: Path | None, store: Store) -> list[Task]:
    options = options_of(spec, ReplayOptions)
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
