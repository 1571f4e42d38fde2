"""What a spec leaves unsaid, or names and does not have."""

import inspect
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from clew.errors import ClewError
from clew.llm.endpoint import parse_spec
from clew.workshop.agents import filled, resolve
from clew.workshop.checking.finding import Finding, error, warning
from clew.workshop.oracles import kinds_of
from clew.workshop.spec import Spec

_PLACEHOLDER = re.compile(r"\s*TODO\b")
_FOR_A_SEARCH = ("unit", "fixed", "leakage")


def gaps(spec: Spec, *, searching: bool) -> list[Finding]:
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


def _agent(spec: Spec) -> Iterator[Finding]:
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


def _oracle(spec: Spec) -> Iterator[Finding]:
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


def _command(spec: Spec, key: str, command: list[str]) -> Iterator[Finding]:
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


def _callable(spec: Spec, key: str, name: str, arguments: tuple[str, ...], optional: str = "") -> Iterator[Finding]:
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


def _search(spec: Spec) -> Iterator[Finding]:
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
