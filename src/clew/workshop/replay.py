"""Replay recorded runs through the loop, with no model.

`clew replay` adds up what a run would have cost. The shipped spec `replay` scores a policy by how much of what each
recorded reply went on to use was in view: `read_runs` is its reader, `play` its agent and `share_met` its oracle.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from clew.decoding import load_json
from clew.errors import ClewError
from clew.formats.history_reader import HistoryReader, Prompt
from clew.formats.messages import Message, read_message, tools_size
from clew.formats.recording import Recording, recording_of, said
from clew.formats.transcripts.files import read_recordings
from clew.memory import Memory
from clew.store.overview import overviews
from clew.store.records import Cut, Note, Short
from clew.store.refs import is_session, new_id, session_of
from clew.store.secrets.masking import mask_json
from clew.store.store import Store
from clew.store.trace import Trace
from clew.store.users import OWNERS
from clew.window.layout import cached_cost
from clew.window.meter import DEFAULT_METER, room_for_input
from clew.window.policy import Policy
from clew.words import clip, lines, names, squeeze
from clew.workshop.spec.schema import AtLeastOne, Section, Spec, Task, fingerprint
from clew.workshop.trials.worker import Trial

# Characters on each side of a name that must be shown with it. A bare list of names tells a model nothing.
CONTEXT = 10
LARGEST_TASK = 0.75  # of the window's room; beside a larger one, no policy has anything to decide
PROMPT_LENGTH = 2000  # characters
LOSSES_LISTED = 300


class ReplayCost:
    """The requests of a run, each priced by the messages that it shares with the start of the one before."""

    def __init__(self, overhead: float) -> None:
        self.tokens: list[int] = []  # of each request
        self.cost = 0.0  # in tokens at the plain price
        self._last: list[Any] = []
        self._totals = [overhead]

    def add(self, request: list[Any], tokens_of: Callable[[Any], float]) -> None:
        shared = len(self._last)
        if request[:shared] != self._last:
            shared = next((i for i, pair in enumerate(zip(self._last, request, strict=False)) if pair[0] != pair[1]), 0)
        cached = self._totals[shared] if self._last else 0
        self._totals[shared:] = accumulate(map(tokens_of, request[shared:]), initial=self._totals[shared])
        self._last = request
        self.tokens.append(round(self._totals[-1]))
        self.cost += cached_cost(self._totals[-1], cached)


class Replay(NamedTuple):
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

    def tokens_of(message: Any) -> float:
        return known.get(id(message)) or meter.tokens(read_message(message).size)

    overhead = meter.tokens(tools_size(recording.tools))
    sent, full, roles = ReplayCost(overhead), ReplayCost(overhead), [turn.step.role for turn in turns]
    # A name of its own and no archive, so that what the store holds already cannot change the figures.
    with Memory(store.home) as memory:
        run = memory.run(
            window, id=new_id(), user=OWNERS, model=recording.model, policy=policy, archive=False, writer=False
        )
        for end, role in enumerate([*roles[1:], None], 1):
            if role == "assistant" or (role is None and (roles[-1] != "assistant" or end == 1)):
                sent.add(run.compose(messages[:end], tools=recording.tools), tokens_of)
                full.add(messages[:end], tokens_of)
            elif role is None:
                run.record({"choices": [{"message": messages[-1]}]})
            advance()
        run.finish(recording.success)
    records = store.runs.read(run.id).records
    cuts, notes = [one for one in records if isinstance(one, Cut)], [one for one in records if isinstance(one, Note)]
    shortened = [one.step for one in records if isinstance(one, Short)]
    return Replay(recording.id, run.id, len(messages), sent, full, cuts, notes, shortened)


class Need(NamedTuple):
    """A path, id or symbol that a reply acts on, that an earlier step held, and that the task did not."""

    name: str
    sightings: tuple[str, ...]  # the name as it stood in earlier lines, oldest first

    def is_met(self, shown: str) -> bool:
        return self.name in shown and any(sighting in shown for sighting in self.sightings)


def needs_past_window(messages: Sequence[Message], tools: Any, window: int) -> Iterator[tuple[int, list[Need]]]:
    """Yield the place and the needs of each reply that has some, and whose history did not fit."""
    meter, turns = DEFAULT_METER, list(map(read_message, messages))
    steps, room = [turn.step for turn in turns], room_for_input(window, None) - meter.tokens(tools_size(tools))
    before = list(accumulate((meter.tokens(turn.size) for turn in turns), initial=0.0))
    task_end = next((end for end, step in enumerate(steps, 1) if step.role == "user"), 0)
    if before[-1] <= room or before[task_end] > LARGEST_TASK * room:
        return
    given = {name for step in steps[:task_end] for name in names(step.full_text)}
    seen: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for at, step in enumerate(steps):
        if step.role == "assistant" and before[at] > room:
            action = "\n".join(call.text for call in step.calls) or step.text
            used = names(action) - {call.name for call in step.calls}  # a tool's name comes with its definition
            if needs := [Need(name, tuple(seen[name])) for name in sorted(used) if name in seen]:
                yield at, needs
        for line in map(squeeze, lines(step.full_text)):
            for name in names(line) - given:
                start = line.index(name)
                seen[name][line[max(start - CONTEXT, 0) : start + len(name) + CONTEXT].strip()] = None


def play(task: Task, trial: Trial) -> str:
    """Repeat what was recorded, and answer with the needs that were not met."""
    messages, tools = task.data["messages"], task.data.get("tools")
    needed = dict(needs_past_window(messages, tools, task.data["window"]))
    texts = {id(message): _text(message) for message in messages}
    run, lost = trial.run(), []
    for at, message in enumerate(messages):
        if at and message.get("role") == "assistant":
            request = run.compose(messages[:at], tools=tools)
            shown = "\n".join(texts.get(id(one)) or _text(one) for one in request) if at in needed else ""
            unmet = (need for need in needed.get(at, ()) if not need.is_met(shown))
            lost += [{"position": at, "name": need.name, "seen": need.sightings[-1]} for need in unmet]
    run.record({"choices": [{"message": messages[-1]}]})  # so that the trace holds every reply that was scored
    needs = sum(map(len, needed.values()))
    return msgspec.json.encode({"needs": needs, "met": needs - len(lost), "lost": lost[:LOSSES_LISTED]}).decode()


def share_met(task: Task, answer: str) -> float:
    """Score an answer of `play`. Any other scores 0."""
    with suppress(ValueError, KeyError, TypeError):
        counts = load_json(answer)
        return float(counts["met"] / max(counts["needs"], 1))
    return 0.0


def _text(message: object) -> str:
    return squeeze(read_message(message).step.full_text)


class _ReplayOptions(Section, frozen=True):
    runs: AtLeastOne = 60  # the latest that are tasks, in both splits together
    steps: AtLeastOne = 200  # from the start of each, which take a second or two to replay


def read_runs(spec: Spec, path: Path | None, store: Store) -> list[Task]:
    """Read the store's runs, or a transcript's, as tasks. A `history` precedes the agent, so they are `data`."""
    options, tasks = spec.options(_ReplayOptions), list[Task]()
    if (window := spec.agent.window) is None:
        raise ClewError("replaying runs needs a window; set agent.window")
    parents, recording_by = _in_file(path) if path else _in_store(store)
    for id in takewhile(lambda _: len(tasks) < options.runs, reversed(parents)):
        recording = recording_by(id)
        messages = recording.messages[: options.steps]
        replies = [end for end, message in enumerate(messages, 1) if message.get("role") == "assistant"]
        messages = messages[: max(replies, default=0)]
        if any(needs_past_window(messages, recording.tools, window)):
            # Forks and subagents go with the run that they came from, and runs that open alike go together.
            root = _first_ancestor(id, parents)
            source = f"run-{fingerprint((root in parents and _opening(recording_by(root))) or root)}"
            data = {"messages": messages, "tools": recording.tools, "window": window}
            tasks.append(Task(id, clip(mask_json(_opening(recording)), PROMPT_LENGTH) or id, data=data, source=source))
    if not tasks:
        raise ClewError(
            f"no run in {path or store.home} outgrows a window of {window:,} tokens and has room beside its task; "
            "bring some in with `clew import`, or set tasks.file or agent.window"
        )
    return tasks[::-1]


def _in_file(path: Path) -> tuple[dict[str, str | None], Callable[[str], Recording]]:
    recordings: dict[str, Recording] = {}
    for number, recording in enumerate(read_recordings(path), 1):
        recordings[f"{recording.id}-{number}" if recording.id in recordings else recording.id] = recording
    return dict.fromkeys(recordings), recordings.__getitem__


def _in_store(store: Store) -> tuple[dict[str, str | None], Callable[[str], Recording]]:
    """Return each run's id, oldest first, with that of the run that it came from; and a way to read one."""
    parents: dict[str, str | None] = {}
    firsts: dict[str, str] = {}  # of each conversation
    for run in overviews(store):
        first = firsts.setdefault(run.conversation, run.id) if run.conversation else run.id
        parents[run.id] = run.parent.rpartition(":")[0] if run.parent else None if first == run.id else first
    return parents, cache(lambda id: recording_of(Trace(store, id)))


def _first_ancestor(id: str, parents: Mapping[str, str | None]) -> str:
    passed = set()
    while id not in passed:
        passed.add(id)
        session = session_of(id)
        id = parents.get(id) or (session if session in parents or is_session(session) else id)
    return id


def _opening(recording: Recording) -> str:
    """Return all that the user said before the first reply. The first message alone is often alike in every run."""
    opening = takewhile(lambda message: message.get("role") != "assistant", recording.messages)
    return squeeze(" ".join(said(message.get("content")) for message in opening if message.get("role") == "user"))
