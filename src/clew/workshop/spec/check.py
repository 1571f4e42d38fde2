"""Check a spec before anything is spent on it."""

import inspect
import os
import random
import re
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct, structs

from clew.errors import ClewError
from clew.models.llm import parse_spec
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.words import squeeze
from clew.workshop.spec.overlap import SpecFinding, error, label, overlap, some, warning
from clew.workshop.spec.schema import Spec, Split, Task, per_history
from clew.workshop.spec.tasks import load_splits, load_tasks
from clew.workshop.trials.agents import filled, judge, kinds_of, matches, resolve, wrong_answers
from clew.workshop.trials.experiment import source_of
from clew.workshop.trials.trial import fingerprint, load, save

FEW_SOURCES = 10  # with fewer, an interval is so wide that only a very large difference shows


def sizes(spec: Spec, splits: Mapping[Split, Sequence[Task]], *, searching: bool) -> Iterator[SpecFinding]:
    for split, tasks in splits.items():
        sources, key = len({task.cluster for task in tasks}), split.replace("-", "_")
        if not sources:
            by_file = spec.tasks.search or spec.tasks.held_out
            mend = f"give them in tasks.{key}" if by_file else "add tasks of other sources, or change the seed"
            yield error("tasks", f"the {split} split has no tasks; {mend}")
        elif sources < FEW_SOURCES:
            yield warning("tasks", f"the {split} split has too few sources ({sources}) to show a modest gain; add some")
    if searching and (limit := spec.budget.trials) and limit < 2 * len(splits["search"]):
        yield warning("budget.trials", f"two arms on the search split take {2 * len(splits['search']):,}; raise it")


def faults(spec: Spec, tasks: Sequence[Task]) -> Iterator[SpecFinding]:
    acts = spec.agent.command or spec.agent.callable  # and so may come by its evidence with no history given
    if lost := _without_their_evidence([task for task in tasks if task.history or not acts]):
        yield error("tasks", f"evidence is not in the history, in {some('task', lost)}; quote it exactly", lost)
    unanswered = [label(task) for task in tasks if not any(map(str.strip, task.answers))]
    if unanswered and spec.oracle.judge:
        yield warning("tasks", f"the judge has no reference for {some('task', unanswered)}; give answers", unanswered)
    if not spec.oracle.match:
        return
    if unanswered:
        mend = "fill it in, or name its column as tasks.fields.answers"
        yield error("tasks", f"there is no answer to match in {some('task', unanswered)}; {mend}", unanswered)
    whole = spec.oracle.match == "exact"

    def passes(task: Task, answer: str) -> bool:
        return matches(answer, task.answers, wrong_answers(task), whole=whole)

    if both := [label(task) for task in tasks if any(passes(task, wrong) for wrong in wrong_answers(task))]:
        yield error("tasks", f"an answer is both right and `wrong` in {some('task', both)}; take it out of one", both)
    if not whole and (echoed := [label(task) for task in tasks if passes(task, task.prompt)]):
        mend = 'reword them, list `wrong` answers, or match "exact"'
        yield warning("oracle", f"repeating the prompt passes {some('task', echoed)}; {mend}", echoed)


def _without_their_evidence(tasks: Sequence[Task]) -> list[str]:
    tasks = [task for task in tasks if task.evidence]
    text_of = per_history(tasks, lambda history: "\n".join(squeeze(_text(message)) for message in history))
    return [label(task) for task in tasks if not all(squeeze(passage) in text_of(task) for passage in task.evidence)]


def _text(value: object) -> str:
    """Every string in a message, a call's arguments among them."""
    if isinstance(value, dict | list):
        return " ".join(map(_text, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""


_PLACEHOLDER = re.compile(r"\s*TODO\b")
_FOR_A_SEARCH = ("unit", "fixed", "leakage")


def gaps(spec: Spec, *, searching: bool) -> list[SpecFinding]:
    """A value that is still to be filled in is not also reported as a wrong one."""
    unfilled = [key for key in _unfilled(msgspec.to_builtins(spec), "") if searching or key not in _FOR_A_SEARCH]
    others = [*_agent(spec), *_oracle(spec), *(_search(spec) if searching else ())]
    left = [error(key, "it still says TODO; fill it in") for key in unfilled]
    return left + [finding for finding in others if finding.key not in unfilled]


def _unfilled(value: object, key: str) -> list[str]:
    if isinstance(value, dict):
        return [found for name, inner in value.items() for found in _unfilled(inner, f"{key}.{name}".lstrip("."))]
    values = value if isinstance(value, list) else [value]
    return [key] if any(isinstance(one, str) and _PLACEHOLDER.match(one) for one in values) else []


def _agent(spec: Spec) -> Iterator[SpecFinding]:
    agent = spec.agent
    if agent.command and agent.callable:
        yield error("agent", "it has both a command and a callable; keep one")
    elif agent.command:
        yield from _command(spec, "agent.command", agent.command)
        if not agent.upstream:
            yield warning("agent.upstream", "without it the command has no proxy, and all arms are alike; set it")
    elif agent.callable:
        yield from _callable(spec, "agent.callable", agent.callable, ("task", "trial"))
    else:
        if not agent.upstream:
            yield error("agent.upstream", "the agent needs a server; set it or give --upstream, or name a command")
        if not agent.model:
            yield error("agent.model", "the agent needs a model; set it, or give --model")
    if agent.upstream and not _is_url(agent.upstream):
        yield error("agent.upstream", "it is not a base URL; write it as http://localhost:11434/v1")
    if agent.key_variable and not os.environ.get(agent.key_variable):  # unquoted, as it may be the key itself
        yield warning("agent.key_variable", "no such variable is set, so no key would be sent; export it")
    if agent.library and not spec.path(agent.library).is_dir():
        yield error("agent.library", f"there is no folder {spec.path(agent.library)}; mend the path")
    if spec.budget.dollars and not agent.is_priced:
        yield error("budget.dollars", "it cannot be kept without prices; set agent.dollars_in and agent.dollars_out")


def _is_url(text: str) -> bool:
    try:
        return urlsplit(text).scheme in ("http", "https") and bool(urlsplit(text).hostname)
    except ValueError:
        return False


def _oracle(spec: Spec) -> Iterator[SpecFinding]:
    oracle = spec.oracle
    if len(kinds := kinds_of(oracle)) != 1:
        has = " and ".join(kinds) or "nothing"
        yield error("oracle", f"it has {has}; give exactly one of match, command, callable and judge")
    elif oracle.command:
        yield from _command(spec, "oracle.command", oracle.command)
    elif oracle.callable:
        yield from _callable(spec, "oracle.callable", oracle.callable, ("task", "answer"), "folder")
    elif oracle.judge:
        try:
            parse_spec(oracle.judge)
        except ClewError as problem:
            yield error("oracle.judge", str(problem))


def _command(spec: Spec, key: str, command: list[str]) -> Iterator[SpecFinding]:
    """A command runs in its trial's own folder, where a relative path finds nothing."""
    program, *_ = parts = filled(command, spec)
    for written, part in zip(command, parts, strict=True):
        if written.startswith("{spec}/") and "{" not in written[1:] and not Path(part).exists():
            yield error(key, f"there is no {part}; mend the path")
            return
    script = next((part for part in command[:2] if _is_beside(spec, part)), None)
    if script and (script != program or "/" in script or not shutil.which(script)):
        yield error(key, f'it runs in the trial\'s folder, where {script} is not; write "{{spec}}/{script}"')
    elif "{" not in program and not shutil.which(program):
        mend = "give each argument as its own item" if " " in program else "install it, or give its full path"
        yield error(key, f"there is no program {program} that can be run; {mend}")


def _is_beside(spec: Spec, part: str) -> bool:
    return bool(re.fullmatch(r"[\w.][\w./-]{0,200}", part)) and spec.path(part).is_file()


def _callable(spec: Spec, key: str, name: str, arguments: tuple[str, ...], optional: str = "") -> Iterator[SpecFinding]:
    try:
        function = resolve(name, spec)
    except ClewError as problem:
        yield error(key, str(problem))
    except (Exception, SystemExit) as problem:
        yield error(key, f"importing {name} raises {type(problem).__name__}: {problem}; mend its module")
    else:
        try:
            signature = inspect.signature(function)
            signature.bind(*arguments, **dict.fromkeys({optional} & set(signature.parameters)))
        except (TypeError, ValueError):
            also = f", and may take `{optional}` too" if optional else ""
            yield error(key, f"{name} must be a function of ({', '.join(arguments)}){also}")


def _search(spec: Spec) -> Iterator[SpecFinding]:
    budget, candidates = spec.budget, spec.candidates
    if not spec.unit.strip():
        yield error("unit", "it is missing; say what one task is, and what counts as success")
    if not any(map(str.strip, spec.fixed)):
        yield error("fixed", "it is missing; list what no candidate may change, such as the model and the window")
    if not any(map(str.strip, spec.leakage)):
        yield error("leakage", "it is missing; list how held-out answers could reach a search, and what prevents each")
    if not candidates.mutable:
        yield error("candidates.mutable", 'it is missing; list some of "settings", "prompts" and "policy"')
    fixed = {part.strip().casefold().removeprefix("the ") for part in spec.fixed}
    for part in sorted(fixed & set(candidates.mutable)):
        yield error("fixed", f"{part} is in candidates.mutable too; take it out of one")
    if candidates.start.code:
        try:
            compile(candidates.start.code, "start", "exec")
        except (SyntaxError, ValueError) as problem:
            yield error("candidates.start.code", f"it is not Python ({problem}); mend it")
    if not (budget.trials or budget.tokens or budget.dollars or budget.minutes):
        yield error("budget", "it has no limit; set trials, tokens, dollars or minutes")


# Up to 36 verdicts, which catch an oracle that flips one time in five in over 99 checks of 100. A judge is asked 24.
TASKS, REPEATS = 4, 3
PATIENCE = 30  # seconds, after which no further task is tried
PASS = 0.5
JITTER = 0.01  # between two scores of one answer
NONSENSE = "Seven marmalade lighthouses were knitting quietly."
_FAULTS = {
    "flaky": "it is flaky: one answer got different scores in {}; make it deterministic",
    "empty": "it passes an empty answer and an empty folder in {}; have it check the work",
    "known": "it fails the known answer of {}; mend it, or keep in `hidden` what is not an answer's text",
    "nonsense": "it passes a nonsensical answer to {}; have it check what the answer says",
}


def tasks_to_probe(tasks: Sequence[Task]) -> list[Task]:
    return random.Random(0).sample(tasks, min(TASKS, len(tasks)))


def probe(store: Store, spec: Spec, tasks: Sequence[Task]) -> list[SpecFinding]:
    """It raises if the oracle itself fails."""
    faulty: dict[str, list[str]] = defaultdict(list)
    deadline, tried = time.monotonic() + PATIENCE, 0
    for task in tasks:
        answers = {"empty": "", "nonsense": NONSENSE} | ({"known": task.answers[0]} if task.answers else {})
        scores = {kind: [_score(store, spec, task, text) for _ in range(REPEATS)] for kind, text in answers.items()}
        tried += 1
        for fault in _faults(scores):
            faulty[fault].append(label(task))
        if time.monotonic() > deadline:
            break
    return [
        (warning if fault == "nonsense" and len(names) < tried else error)("oracle", text.format(some("task", names)))
        for fault, text in _FAULTS.items()
        if (names := faulty[fault])
    ]


def _faults(scores: dict[str, list[float]]) -> list[str]:
    if any(max(repeats) - min(repeats) > JITTER for repeats in scores.values()):
        return ["flaky"]
    return [kind for kind, (score, *_) in scores.items() if (score >= PASS) != (kind == "known")]


def _score(store: Store, spec: Spec, task: Task, answer: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return judge(spec, task, answer, Path(folder), store.home)


class SplitSize(Struct, frozen=True):
    tasks: int
    sources: int


class SpecReport(Struct, frozen=True):
    spec: str
    valid: bool
    splits: dict[Split, SplitSize]
    errors: list[SpecFinding]
    warnings: list[SpecFinding]


def require_valid(store: Store, spec: Spec, *, searching: bool) -> None:
    """A plain comparison needs only tasks, an agent and a sound oracle."""
    if errors := check(store, spec, searching=searching).errors:
        more = f" ({len(errors) - 1} more: run `clew spec check`)" if errors[1:] else ""
        raise ClewError(f"the spec {spec.name} is not valid: {errors[0].key}: {errors[0].message}{more}")


def check(store: Store, spec: Spec, *, searching: bool = True, afresh: bool = False) -> SpecReport:
    """What takes time or money is remembered by all that it depends on, unless `afresh`."""

    def remembered(find: Callable[[], Iterable[SpecFinding]], *inputs: object) -> list[SpecFinding]:
        path = store.cache / "checks" / f"{fingerprint(version('clew-memory'), *inputs)}.json"
        if afresh or (known := load(path, list[SpecFinding])) is None:
            known = list(find())
            store.create()
            path.parent.mkdir(exist_ok=True)
            save(path, known)
        return known

    found = gaps(spec, searching=searching)
    try:
        splits = {} if _blocked(found, "tasks") else _splits(store, spec, searching)
    except ClewError as problem:
        splits, found = {}, [*found, error("tasks", str(problem))]
    if splits:
        search, held_out, oracle = splits["search"], splits.get("held-out", []), spec.oracle
        digests = _digest(search), _digest(held_out)
        found += sizes(spec, splits, searching=searching)
        found += remembered(lambda: faults(spec, [*search, *held_out]), "faults", digests, oracle, spec.agent)
        found += remembered(lambda: overlap(search, held_out), "overlap", digests) if held_out else []
        if not (oracle.match or _blocked(found, "oracle")):
            tried, code = tasks_to_probe(search), [source_of(spec, name) for name in (*oracle.command, oracle.callable)]
            try:
                found += remembered(lambda: probe(store, spec, tried), "probe", _digest(tried), oracle, code)
            except ClewError as problem:
                found.append(error("oracle", f"it fails to give a score: {problem}"))
    found = [structs.replace(finding, message=squeeze(mask(finding.message))) for finding in found]
    errors, warnings = ([finding for finding in found if finding.level == level] for level in ("error", "warning"))
    counts = {split: SplitSize(len(tasks), len({task.cluster for task in tasks})) for split, tasks in splits.items()}
    return SpecReport(spec.name, not errors, counts, errors, warnings)


def _splits(store: Store, spec: Spec, searching: bool) -> dict[Split, list[Task]]:
    return load_splits(store, spec) if searching else {"search": load_tasks(store, spec, "search")}


def _blocked(findings: Sequence[SpecFinding], table: str) -> bool:
    return any(finding.level == "error" and finding.key.startswith(table) for finding in findings)


def _digest(tasks: Sequence[Task]) -> str:
    past_of = per_history(tasks, fingerprint)
    return fingerprint([(structs.replace(task, history=[]), past_of(task)) for task in tasks])
