"""The domain spec and its tasks, as types, and how a spec's file is read."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, structs

from clew.decoding import load_toml
from clew.errors import ClewError
from clew.formats.messages import Message
from clew.library.harness import Harness

SHIPPED = Path(__file__).with_name("specs")
SIZE_LIMIT = 2**20  # bytes
Split = Literal["search", "held-out"]
Count = Annotated[int, Meta(ge=1)]
Amount = Annotated[float, Meta(gt=0)]


class _Table(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Tasks(_Table, frozen=True):
    """One `file`, which is split by source, or a file for each split."""

    reader: str = ""  # by default, the file's name says
    file: str = ""
    held_out_share: Annotated[float, Meta(gt=0, lt=1)] = 0.4
    search: str = ""
    held_out: str = ""
    fields: dict[str, str] = {}  # the file's own names for a task's fields
    options: dict[str, Any] = {}  # the reader's
    skip: list[str] = []  # ids of tasks to leave out


class Agent(_Table, frozen=True):
    """With neither a command nor a callable, the model is sent the history and the prompt, once."""

    command: list[str] = []
    callable: str = ""
    upstream: str = ""
    model: str = ""
    key_variable: str = ""  # the environment's name for the upstream's key, for the agent that Clew brings
    window: Count | None = None
    reply_tokens: Count | None = None
    request: dict[str, Any] = {}  # further fields of its request, such as `temperature`
    seconds: Amount = 600  # for one trial
    coach: bool = True
    vectors: bool = True  # false keeps the encoder and the reranker out of trials
    library: str = ""  # a folder of entries that each trial starts with
    dollars_in: Annotated[float, Meta(ge=0)] = 0  # for a million tokens
    dollars_out: Annotated[float, Meta(ge=0)] = 0

    @property
    def is_priced(self) -> bool:
        return bool(self.dollars_in or self.dollars_out)

    def wherever_served(self) -> "Agent":
        """Without where its model is served and what that costs, which change no outcome."""
        return structs.replace(self, upstream="", key_variable="", dollars_in=0, dollars_out=0)


class Oracle(_Table, frozen=True):
    """Exactly one of the first four."""

    match: Literal["", "exact", "contains"] = ""
    command: list[str] = []
    callable: str = ""
    judge: str = ""  # a language model, as $CLEW_LLM names one
    seconds: Amount = 120
    by_status: bool = False  # the command exits with 0 for right and 1 for wrong, and prints no score


class Candidates(_Table, frozen=True):
    mutable: list[Literal["settings", "prompts", "policy"]] = []
    start: Harness = Harness()
    seconds: Amount = 10  # for a candidate's code to rank once
    megabytes: Count = 1024
    # The quality that a finalist must gain to justify twice the cost: a tenth more has to buy about three points.
    doubling_gain: Annotated[float, Meta(ge=0)] = 0.2
    # The success that a cheaper one may lose at worst and be promoted. Showing less takes hundreds of tasks.
    margin: Annotated[float, Meta(ge=0, le=1)] = 0.02


class Budget(_Table, frozen=True):
    """For one comparison or one search, however often it is resumed."""

    trials: Count | None = None
    tokens: Count | None = None
    dollars: Amount | None = None
    minutes: Amount | None = None  # the sum of the trials' own
    candidates: Count = 20
    held_out_uses: Count = 3  # of the spec, ever; each one teaches a little about those tasks


class Spec(_Table, frozen=True):
    name: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9_-]{0,59}$")]
    format: Literal[1] = 1
    unit: str = ""  # what one task is, and what counts as success
    fixed: list[str] = []  # what no candidate may change
    leakage: list[str] = []  # ways in which held-out answers could reach a search, and what is done about each
    seed: int = 0
    tasks: Tasks = Tasks()
    agent: Agent = Agent()
    oracle: Oracle = Oracle()
    candidates: Candidates = Candidates()
    budget: Budget = Budget()
    folder: str = ""  # where the file lies: its paths start there, and its callables are imported from there

    def path(self, name: str) -> Path:
        """`{shipped}` stands for the folder of the specs that come with Clew."""
        return Path(self.folder, Path(name.replace("{shipped}", str(SHIPPED))).expanduser())


def shipped_specs() -> dict[str, Path]:
    return {file.stem: file for file in sorted(SHIPPED.glob("*.toml"))}


def load_spec(name: str | Path, changes: Mapping[str, Any] = {}) -> Spec:
    """A file, or a shipped spec by its name. `changes` has dotted keys, as `agent.model`."""
    path, shipped = Path(name).expanduser(), shipped_specs()
    folder = path.resolve().parent
    if not path.is_file():
        if str(name) not in shipped:
            raise ClewError(f"there is no spec {name}; give a file, or one of {', '.join(shipped)}")
        path, folder = shipped[str(name)], Path.cwd()
    try:
        if path.stat().st_size > SIZE_LIMIT:
            raise ValueError("a spec may have 1 MiB at most")
        table = load_toml(path.read_bytes())
        for key, value in changes.items():
            _put(table, key.split("."), value)
        return msgspec.convert(table | {"folder": str(folder)}, Spec)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        problem = str(error).replace("$.", "")
        if problem.endswith(" - at `name`"):
            problem = "`name` must be up to 60 of the letters a to z, digits, - and _"
        raise ClewError(f"{name}: {problem}") from None


def _put(table: Any, keys: list[str], value: Any) -> None:
    if not isinstance(table, dict):
        raise ValueError(f"nothing can be set under a value, as {keys[0]} would be")
    if len(keys) > 1:
        _put(table.setdefault(keys[0], {}), keys[1:], value)
    else:
        table[keys[0]] = value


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

    def for_agent(self) -> "Task":
        return structs.replace(self, answers=[], evidence=[], hidden={})


def per_history(tasks: Iterable[Task], work: Callable[[list[Message]], T]) -> Callable[[Task], T]:
    """Does the work once for each history, since hundreds of tasks may share a long one. It gives a task's result."""
    histories = {id(task.history): task.history for task in tasks}
    results = {key: work(history) for key, history in histories.items()}
    return lambda task: results[id(task.history)]
