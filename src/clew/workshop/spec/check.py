"""Check a spec before anything is spent on it. A finding never quotes a task, so a proposer may read a report."""

import inspect
import math
import os
import random
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from itertools import chain, takewhile
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from clew.decoding import as_list, strings
from clew.errors import ClewError
from clew.models.llm import parse_spec
from clew.store.interfaces import Cache
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.words import counted, squeeze
from clew.workshop.spec.oracles import fill_command, load_function, matches, score_answer, source_of, wrong_answers
from clew.workshop.spec.schema import Spec, Split, Task, fingerprint, per_history
from clew.workshop.spec.tasks import FindingLevel, like_histories, like_prompts, load_splits
from clew.workshop.trials.trial import load_file, save_file

FEW_SOURCES = 10  # with fewer, an interval is so wide that only a very large difference shows
LONGEST_ID = 100  # characters; a longer one is a text
# Up to 36 verdicts, which catch an oracle that flips one time in five in over 99 checks of 100. A judge is asked 24.
PROBED_TASKS, PROBE_REPEATS = 4, 3
PATIENCE = 30  # seconds, after which the oracle is tried on no further task
PASS, JITTER = 0.5, 0.01  # the least passing score, and the most between two scores of one answer
NONSENSE = "Seven marmalade lighthouses were knitting quietly."
_ORACLE_FAULTS = {
    "flaky": "it is flaky: one answer got different scores in {}; make it deterministic",
    "empty": "it passes an empty answer and an empty folder in {}; have it check the work",
    "known": "it fails the known answer of {}; fix it, or keep in `hidden` what is not an answer's text",
    "nonsense": "it passes a nonsensical answer to {}; have it check what the answer says",
}
_FOR_A_SEARCH = {
    "unit": "say what one task is, and what counts as success",
    "fixed": "list what no candidate may change, such as the model and the window",
    "leakage": "list how held-out answers could reach a search, and what prevents each",
}


class SpecFinding(Struct, frozen=True):
    level: FindingLevel
    key: str  # the part of the spec
    message: str  # the cause and the fix
    tasks: Sequence[str] = ()  # all that it concerns; of a pair, the held-out one


class SpecReport(Struct, frozen=True):
    spec: str
    valid: bool
    splits: dict[Split, dict[str, int]]  # the numbers of tasks and of sources
    errors: list[SpecFinding]
    warnings: list[SpecFinding]


_error, _warning = partial(SpecFinding, "error"), partial(SpecFinding, "warning")


def require_valid(store: Store, spec: Spec, *, searching: bool) -> None:
    """Raise if the spec has errors. Unless it is for a search, it needs only tasks, an agent and a sound oracle."""
    if errors := check_spec(store, spec, searching=searching).errors:
        more = f" ({len(errors) - 1} more: run `clew spec check`)" if errors[1:] else ""
        raise ClewError(f"the spec {spec.name} is not valid: {errors[0].key}: {errors[0].message}{more}")


def check_spec(store: Store, spec: Spec, *, searching: bool = True, afresh: bool = False) -> SpecReport:
    """Find all that is wrong with a spec. What takes time or money is cached by all that it depends on."""

    def cached(findings: Iterable[SpecFinding], tasks: Sequence[Task], *inputs: object) -> list[SpecFinding]:
        past_of = per_history(tasks, fingerprint)
        contents = [(structs.replace(task, history=[]), past_of(task)) for task in tasks]
        path = store.cache_folder(Cache.CHECKS) / f"{fingerprint(version('clew-memory'), contents, *inputs)}.json"
        if afresh or (known := load_file(path, list[SpecFinding])) is None:
            known = list(findings)  # they are lazy
            store.create()
            save_file(path, known)
        return known

    found = find_gaps(spec, searching=searching)
    splits: dict[Split, list[Task]] = {}
    try:
        if not _has_error(found, "tasks"):
            splits = load_splits(store, spec) if searching else load_splits(store, spec, ["search"])
    except ClewError as problem:
        found.append(_error("tasks", str(problem)))
    sizes = {name: {"tasks": len(own), "sources": len({task.cluster for task in own})} for name, own in splits.items()}
    if splits:
        search, held_out = splits["search"], splits.get("held-out", [])
        found += _sizes(spec, sizes, searching)
        faults = chain(_faults(spec, search + held_out), _overlap(search, held_out) if held_out else ())
        found += cached(faults, search + held_out, len(search), spec.oracle, spec.agent.is_built_in)
        if not (spec.oracle.match or _has_error(found, "oracle")):
            tried = random.Random(0).sample(search, min(PROBED_TASKS, len(search)))
            code = [source_of(spec, name) for name in (*spec.oracle.command, spec.oracle.callable)]
            try:
                found += cached(_probe(store, spec, tried), tried, spec.oracle, code)
            except ClewError as problem:
                found.append(_error("oracle", f"it fails to give a score: {problem}"))
    found = [structs.replace(finding, message=squeeze(mask(finding.message))) for finding in found]
    errors, warnings = ([finding for finding in found if finding.level == level] for level in ("error", "warning"))
    return SpecReport(spec.name, not errors, sizes, errors, warnings)


def find_gaps(spec: Spec, *, searching: bool) -> list[SpecFinding]:
    """Find what a spec leaves unsaid, or names and does not have. A TODO is not also reported as a wrong value."""
    todo = [key for key in _unfilled(msgspec.to_builtins(spec), "") if searching or key not in _FOR_A_SEARCH]
    others = [*_agent_gaps(spec), *_oracle_gaps(spec), *(_search_gaps(spec) if searching else ())]
    return [_error(key, "it still says TODO; fill it in") for key in todo] + [x for x in others if x.key not in todo]


def _has_error(findings: Sequence[SpecFinding], table: str) -> bool:
    return any(finding.level == "error" and finding.key.startswith(table) for finding in findings)


def _unfilled(value: object, key: str) -> list[str]:
    if isinstance(value, dict):
        return [found for name, inner in value.items() for found in _unfilled(inner, f"{key}.{name}".lstrip("."))]
    return [key] if any(re.match(r"\s*TODO\b", str(one)) for one in as_list(value)) else []


def _agent_gaps(spec: Spec) -> Iterator[SpecFinding]:
    agent = spec.agent
    if agent.command and agent.callable:
        yield _error("agent", "it has both a command and a callable; keep one")
    elif agent.command:
        yield from _command_gaps(spec, "agent.command", agent.command)
        if not agent.upstream:
            yield _warning("agent.upstream", "without it the command has no proxy, and all arms are alike; set it")
    elif agent.callable:
        yield from _function_gaps(spec, "agent.callable", agent.callable, ("task", "trial"))
    else:
        if not agent.upstream:
            yield _error("agent.upstream", "the agent needs a server; set it or give --upstream, or name a command")
        if not agent.model:
            yield _error("agent.model", "the agent needs a model; set it, or give --model")
    if agent.upstream and not re.match(r"(?i)https?://([^/:\[\]]+|\[[^/\]]+\])([:/]|$)", agent.upstream):
        yield _error("agent.upstream", "it is not a base URL; write it as http://localhost:11434/v1")
    if agent.key_variable and not os.environ.get(agent.key_variable):  # unquoted, as it may be the key itself
        yield _warning("agent.key_variable", "no such variable is set, so no key would be sent; export it")
    if agent.library and not spec.path(agent.library).is_dir():
        yield _error("agent.library", f"there is no folder {spec.path(agent.library)}; fix the path")
    if spec.budget.dollars and not agent.is_priced:
        yield _error("budget.dollars", "it cannot be kept without prices; set agent.dollars_in and agent.dollars_out")


def _oracle_gaps(spec: Spec) -> Iterator[SpecFinding]:
    oracle = spec.oracle
    if len(kinds := [kind for kind in ("match", "command", "callable", "judge") if getattr(oracle, kind)]) != 1:
        has = " and ".join(kinds) or "nothing"
        yield _error("oracle", f"it has {has}; give exactly one of match, command, callable and judge")
    elif oracle.command:
        yield from _command_gaps(spec, "oracle.command", oracle.command)
    elif oracle.callable:
        yield from _function_gaps(spec, "oracle.callable", oracle.callable, ("task", "answer"), "folder")
    elif oracle.judge:
        try:
            parse_spec(oracle.judge)
        except ClewError as problem:
            yield _error("oracle.judge", str(problem))


def _command_gaps(spec: Spec, key: str, command: list[str]) -> Iterator[SpecFinding]:
    """Check a command's files. It runs in its trial's own folder, where a relative path finds nothing."""
    named = fill_command([part for part in command if re.fullmatch(r"\{spec\}/[^{]*", part)], spec)
    beside = (part for part in command[:2] if re.fullmatch(r"[\w.][\w./-]{0,200}", part) and spec.path(part).is_file())
    program, script = fill_command(command, spec)[0], next(beside, None)
    if missing := [file for file in named if not Path(file).exists()]:
        yield _error(key, f"there is no {missing[0]}; fix the path")
    elif script and (script != program or "/" in script or not shutil.which(script)):
        yield _error(key, f'it runs in the trial\'s folder, where {script} is not; write "{{spec}}/{script}"')
    elif "{" not in program and not shutil.which(program):
        fix = "give each argument as its own item" if " " in program else "install it, or give its full path"
        yield _error(key, f"there is no program {program} that can be run; {fix}")


def _function_gaps(spec: Spec, key: str, name: str, takes: tuple[str, ...], extra: str = "") -> Iterator[SpecFinding]:
    try:
        function = load_function(name, spec)
    except ClewError as problem:
        yield _error(key, str(problem))
    except (Exception, SystemExit) as problem:
        yield _error(key, f"importing {name} raises {type(problem).__name__}: {problem}; fix its module")
    else:
        try:
            signature = inspect.signature(function)
            signature.bind(*takes, **dict.fromkeys({extra} & set(signature.parameters)))
        except (TypeError, ValueError):
            also = f", and may take `{extra}` too" if extra else ""
            yield _error(key, f"{name} must be a function of ({', '.join(takes)}){also}")


def _search_gaps(spec: Spec) -> Iterator[SpecFinding]:
    budget, candidates = spec.budget, spec.candidates
    for key, fix in _FOR_A_SEARCH.items():
        if not "".join(getattr(spec, key)).strip():
            yield _error(key, f"it is missing; {fix}")
    if not candidates.mutable:
        yield _error("candidates.mutable", 'it is missing; list some of "settings", "prompts" and "policy"')
    fixed = {part.strip().casefold().removeprefix("the ") for part in spec.fixed}
    for part in sorted(fixed & set(candidates.mutable)):
        yield _error("fixed", f"{part} is in candidates.mutable too; take it out of one")
    try:
        compile(candidates.start.code, "start", "exec")
    except (SyntaxError, ValueError) as problem:
        yield _error("candidates.start.code", f"it is not Python ({problem}); fix it")
    if not (budget.trials or budget.tokens or budget.dollars or budget.minutes):
        yield _error("budget", "it has no limit; set trials, tokens, dollars or minutes")


def _sizes(spec: Spec, sizes: Mapping[Split, dict[str, int]], searching: bool) -> Iterator[SpecFinding]:
    for split, size in sizes.items():
        if not (sources := size["sources"]):
            by_file, key = spec.tasks.search or spec.tasks.held_out, split.replace("-", "_")
            fix = f"give them in tasks.{key}" if by_file else "add tasks of other sources, or change the seed"
            yield _error("tasks", f"the {split} split has no tasks; {fix}")
        elif sources < FEW_SOURCES:
            yield _warning(
                "tasks", f"the {split} split has too few sources ({sources}) to show a modest gain; add some"
            )
    if searching and (spec.budget.trials or math.inf) < (needed := 2 * sizes["search"]["tasks"]):
        yield _warning("budget.trials", f"two arms on the search split take {needed:,}; raise it")


def _faults(spec: Spec, tasks: Sequence[Task]) -> Iterator[SpecFinding]:
    # A user's own agent may come by its evidence with no history given.
    cited = [task for task in tasks if task.evidence and (task.history or spec.agent.is_built_in)]
    text_of = per_history(cited, lambda history: "\n".join(squeeze(" ".join(strings(message))) for message in history))
    lost = [task for task in cited if not all(squeeze(passage) in text_of(task) for passage in task.evidence)]
    yield from _about("error", "tasks", "evidence is not in the history, in {}; quote it exactly", lost)
    unanswered = [task for task in tasks if not any(map(str.strip, task.answers))]
    if spec.oracle.judge:
        yield from _about("warning", "tasks", "the judge has no reference for {}; give answers", unanswered)
    if spec.oracle.match:
        whole = spec.oracle.match == "exact"
        fix = "fill it in, or name its column as tasks.fields.answers"
        yield from _about("error", "tasks", f"there is no answer to match in {{}}; {fix}", unanswered)
        both = [task for task in tasks if any(matches(wrong, task, whole=whole) for wrong in wrong_answers(task))]
        yield from _about("error", "tasks", "an answer is both right and `wrong` in {}; take it out of one", both)
        echoed = [task for task in tasks if not whole and matches(task.prompt, task, whole=False)]
        fix = 'reword them, list `wrong` answers, or match "exact"'
        yield from _about("warning", "oracle", f"repeating the prompt passes {{}}; {fix}", echoed)


def _overlap(search: Sequence[Task], held_out: Sequence[Task]) -> Iterator[SpecFinding]:
    """Find what the two splits have in common."""
    ids, sources = {task.id for task in search}, {task.source for task in search if task.source}
    shared = [task for task in held_out if task.id in ids]
    yield from _about("error", "splits", "both have {}; give each task its own id and one split", shared, "id")
    shared = [task for task in held_out if task.source in sources]
    yield from _about("error", "splits", "the source of {} is in both; keep it in one", shared, "held-out task")
    for level, message, pairs in (*like_histories(search, held_out), *like_prompts(search, held_out)):
        if named := [f"held-out {_label(held)} and {_label(searched)}" for held, searched in pairs]:
            yield SpecFinding(level, "splits", message.format(_some("pair", named)), [_label(x) for x, _ in pairs])


def _probe(store: Store, spec: Spec, tasks: Sequence[Task]) -> Iterator[SpecFinding]:
    """Try the oracle on answers whose verdict is known. No agent runs, and no held-out task is used."""

    def score(task: Task, answer: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            return score_answer(spec, task, answer, Path(folder), store.home)

    deadline = time.monotonic() + PATIENCE
    faults: list[tuple[Task, list[str]]] = []
    for task in takewhile(lambda _: time.monotonic() <= deadline, tasks):
        answers = {"empty": "", "nonsense": NONSENSE} | ({"known": task.answers[0]} if task.answers else {})
        scores = {kind: [score(task, text) for _ in range(PROBE_REPEATS)] for kind, text in answers.items()}
        wrong = [kind for kind, repeats in scores.items() if (repeats[0] >= PASS) != (kind == "known")]
        faults.append((task, ["flaky"] if any(max(own) - min(own) > JITTER for own in scores.values()) else wrong))
    for fault, message in _ORACLE_FAULTS.items():
        if names := [_label(task) for task, own in faults if fault in own]:
            report = _warning if fault == "nonsense" and len(names) < len(faults) else _error
            yield report("oracle", message.format(_some("task", names)))


def _about(
    level: FindingLevel, key: str, message: str, tasks: Sequence[Task], noun: str = "task"
) -> Iterator[SpecFinding]:
    """Yield one finding about these tasks, if there are any."""
    if names := list(map(_label, tasks)):
        yield SpecFinding(level, key, message.format(_some(noun, names)), names)


def _label(task: Task) -> str:
    """Return a task's id, or a digest of one that may be the task's own words."""
    is_name = re.fullmatch(r"[\w.:/#-]+", task.id, re.ASCII) or task.id not in task.prompt
    return task.id if is_name and len(task.id) <= LONGEST_ID else f"#{fingerprint(task.id)[:8]}"


def _some(noun: str, names: Sequence[str]) -> str:
    """Return "5 tasks (a, b, c, …)"."""
    return f"{counted(len(names), noun)} ({', '.join(names[:3])}{', …' if names[3:] else ''})"
