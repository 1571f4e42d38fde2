"""A spec and its tasks, as types, and how a spec's file is read and written."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, structs

from clew.decoding import load_toml
from clew.errors import ClewError
from clew.formats.messages import Message
from clew.library.harness import Harness

SHIPPED = Path(__file__).with_name("shipped")
# Replay's module as users' specs may spell it, and as the digests of stored trials do; and its real name.
_STORED_REPLAY, _REPLAY = "clew.workshop.replaying.playing:", "clew.workshop.replay:"
Split = Literal["search", "held-out"]
AtLeastOne = Annotated[int, Meta(ge=1)]
AboveZero = Annotated[float, Meta(gt=0)]
T = TypeVar("T")


class Task(Struct, frozen=True, omit_defaults=True):
    id: str
    prompt: str
    history: list[Message] = []  # what came before the prompt, in Chat Completions messages
    data: dict[str, Any] = {}  # whatever else the agent is given
    source: str = ""  # shared by tasks that are not independent, as questions on one conversation are
    kind: str = ""  # a label, by which results are broken down
    answers: list[str] = []  # any of which is right
    evidence: list[str] = []  # passages of the history, all of which the answer needs
    hidden: dict[str, Any] = {}  # whatever else the oracle is given

    @property
    def cluster(self) -> str:
        return self.source or self.id

    @property
    def conversation(self) -> list[Message]:
        """Return the history less its instructions, which unrelated tasks may well share."""
        return [message for message in self.history if message.get("role") not in ("system", "developer")]

    def for_agent(self) -> "Task":
        return structs.replace(self, answers=[], evidence=[], hidden={})


class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A table of a TOML file, in which an unknown key is an error."""


class Tasks(Section, frozen=True):
    """One `file`, which is split by source, or a file for each split."""

    reader: str = ""  # by default, the file's name says
    file: str = ""
    held_out_share: Annotated[float, Meta(gt=0, lt=1)] = 0.4
    search: str = ""
    held_out: str = ""
    fields: dict[str, str] = {}  # the file's own names for a task's fields
    options: dict[str, Any] = {}  # the reader's
    skip: list[str] = []  # ids of tasks to leave out


class AgentSpec(Section, frozen=True):
    """With neither a command nor a callable, the model is sent the history and the prompt, once."""

    command: list[str] = []
    callable: str = ""
    upstream: str = ""
    model: str = ""
    key_variable: str = ""  # the environment's name for the upstream's key, for the built-in agent
    window: AtLeastOne | None = None
    reply_tokens: AtLeastOne | None = None
    request: dict[str, Any] = {}  # further fields of its request, such as `temperature`
    seconds: AboveZero = 600  # for one trial
    coach: bool = True
    vectors: bool = True  # false keeps the encoder and the reranker out of trials
    library: str = ""  # a folder of entries that each trial starts with
    dollars_in: Annotated[float, Meta(ge=0)] = 0  # for a million tokens
    dollars_out: Annotated[float, Meta(ge=0)] = 0

    @property
    def is_priced(self) -> bool:
        return bool(self.dollars_in or self.dollars_out)

    @property
    def is_built_in(self) -> bool:
        return not (self.command or self.callable)


class Oracle(Section, frozen=True):
    """Exactly one of the first four is set."""

    match: Literal["", "exact", "contains"] = ""
    command: list[str] = []
    callable: str = ""
    judge: str = ""  # a language model, as $CLEW_LLM names one
    seconds: AboveZero = 120
    by_status: bool = False  # the command exits with 0 for right and 1 for wrong, and prints no score


class Candidates(Section, frozen=True):
    mutable: list[Literal["settings", "prompts", "policy"]] = []
    start: Harness = Harness()
    seconds: AboveZero = 10  # for a candidate's code to rank once
    megabytes: AtLeastOne = 1024
    # The quality that a finalist must gain to justify twice the cost: a tenth more has to buy about three points.
    doubling_gain: Annotated[float, Meta(ge=0)] = 0.2
    # The success that a cheaper one may lose at worst and be promoted. Showing less takes hundreds of tasks.
    margin: Annotated[float, Meta(ge=0, le=1)] = 0.02


class Budget(Section, frozen=True):
    """Limits on one comparison or one search, however often it is resumed."""

    trials: AtLeastOne | None = None
    tokens: AtLeastOne | None = None
    dollars: AboveZero | None = None
    minutes: AboveZero | None = None  # the sum of the trials' own
    candidates: AtLeastOne = 20
    held_out_uses: AtLeastOne = 3  # of the spec, ever; each one teaches a little about those tasks


class Spec(Section, frozen=True):
    name: str
    format: Literal[1] = 1
    unit: str = ""  # what one task is, and what counts as success
    fixed: list[str] = []  # what no candidate may change
    leakage: list[str] = []  # ways in which held-out answers could reach a search, and what is done about each
    seed: int = 0
    tasks: Tasks = Tasks()
    agent: AgentSpec = AgentSpec()
    oracle: Oracle = Oracle()
    candidates: Candidates = Candidates()
    budget: Budget = Budget()
    folder: str = ""  # where the file lies: its paths start there, and its callables are imported from there

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,59}", self.name):
            raise ValueError("`name` must be up to 60 of the letters a to z, digits, - and _")

    def path(self, name: str) -> Path:
        """Return a path that the spec names. `{shipped}` stands for the folder of the specs that come with Clew."""
        return Path(self.folder, Path(name.replace("{shipped}", str(SHIPPED))).expanduser())

    def options(self, kind: type[T]) -> T:
        """Return `tasks.options` as a reader's own type."""
        with errors_at("tasks.options", f"this reader takes {', '.join(kind.__annotations__)}"):
            return msgspec.convert(self.tasks.options, kind)

    def conditions(self) -> tuple[AgentSpec, Oracle]:
        """Return the agent and the oracle as digests take them. A server's address and prices change no outcome."""
        stored = _respelled(self, _REPLAY, _STORED_REPLAY)
        return structs.replace(stored.agent, upstream="", key_variable="", dollars_in=0, dollars_out=0), stored.oracle


def shipped_specs() -> dict[str, Path]:
    return {file.stem: file for file in sorted(SHIPPED.glob("*.toml"))}


def load_spec(name: str | Path, changes: Mapping[str, Any] = {}) -> Spec:
    """Load a file, or a shipped spec by its name. `changes` has dotted keys, as `agent.model`."""
    path, shipped = Path(name).expanduser(), shipped_specs()
    folder = path.resolve().parent
    if not path.is_file():
        if str(name) not in shipped:
            raise ClewError(f"there is no spec {name}; give a file, or one of {', '.join(shipped)}")
        path, folder = shipped[str(name)], Path.cwd()
    with errors_at(name):
        table = load_toml(read_small(path))
        for key, value in changes.items():
            table = _with(table, key.split("."), value)
        return _respelled(msgspec.convert(table | {"folder": str(folder)}, Spec), _STORED_REPLAY, _REPLAY)


def write_spec(file: Path, shipped: str = "") -> None:
    """Write the template, or a copy of a shipped spec, under a name of its own. No file is overwritten."""
    choices = shipped_specs()
    if shipped and shipped not in choices:
        raise ClewError(f"Clew comes with no spec {shipped}; give one of {', '.join(choices)}")
    if os.path.lexists(file):
        raise ClewError(f"{file} is there already; name another file")
    text = choices.get(shipped, SHIPPED.with_name("template.toml")).read_text(encoding="utf-8")
    # Trials and the uses of held-out tasks are kept by name, so two files should not start with the same.
    stem = file.resolve().parent.name if file.stem == "spec" else file.stem
    name = re.sub(r"[^a-z0-9_]+", "-", stem.lower()).strip("-_")[:60] or "my-spec"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(re.sub(r'(?m)^name = ".*?"', f'name = "{name}"', text, count=1), encoding="utf-8")


def read_small(path: Path) -> bytes:
    """Read a file that a person or a proposer wrote. Raise ValueError if it is too large to be one."""
    if path.stat().st_size > 2**20:
        raise ValueError("it may have 1 MiB at most")
    return path.read_bytes()


@contextmanager
def errors_at(place: object, advice: str = "") -> Iterator[None]:
    """Turn a bad value into an error that says where it is."""
    try:
        yield
    except (ValueError, msgspec.DecodeError) as error:
        raise ClewError(f"{place}: {str(error).replace('$.', '')}{advice and f'; {advice}'}") from None


def fingerprint(*values: object) -> str:
    """Return the digest that names stored trials and decides splits, and so must never change."""
    return hashlib.blake2b(msgspec.json.encode(values, order="deterministic"), digest_size=8).hexdigest()


def per_history(tasks: Iterable[Task], work: Callable[[list[Message]], T]) -> Callable[[Task], T]:
    """Do the work once for each history, which hundreds of tasks may share, and return a look-up by task."""
    histories = {id(task.history): task.history for task in tasks}
    results = {key: work(history) for key, history in histories.items()}
    return lambda task: results[id(task.history)]


def _respelled(spec: Spec, old: str, new: str) -> Spec:
    agent = structs.replace(spec.agent, callable=spec.agent.callable.replace(old, new))
    oracle = structs.replace(spec.oracle, callable=spec.oracle.callable.replace(old, new))
    return structs.replace(spec, agent=agent, oracle=oracle)


def _with(table: Any, keys: list[str], value: Any) -> Any:
    if keys and not isinstance(table, dict):
        raise ValueError(f"nothing can be set under a value, as {keys[0]} would be")
    return table | {keys[0]: _with(table.get(keys[0], {}), keys[1:], value)} if keys else value
