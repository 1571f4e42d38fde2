"""The three proposers of candidates: optuna, a language model, or any command."""

import ast
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.resources import files
from itertools import islice
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, TextIO

import msgspec
import tomlkit
from msgspec import Struct, inspect, structs

from clew.errors import BadOutput, CannotRun, ClewError
from clew.ledger.observation import Kind, Observation
from clew.library.harness import Harness, WindowSettings
from clew.models.llm import Llm, read_prompt
from clew.models.toolbox import Tool, Tools
from clew.store.secrets.masking import mask
from clew.window.policy import Scene
from clew.words import names, squeeze, terms
from clew.workshop.search.candidates import (
    CODE,
    HARNESS,
    REASONING,
    SOURCE_LIMIT,
    Candidate,
    read_harness,
    read_source,
    standing,
    worth,
)
from clew.workshop.spec.schema import Spec
from clew.workshop.trials import trial
from clew.workshop.trials.agents import filled
from clew.workshop.trials.isolation import confined, tail, tethered

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution


Proposal = Mapping[str, str]  # the text of a candidate's source files, by name
Proposer = Callable[[Sequence[Candidate]], Proposal]  # is given every candidate so far


class NoProposal(ClewError):
    """The proposer failed this time, and may do better at the next."""


def read_proposal(folder: Path) -> dict[str, str]:
    if folder.is_symlink():
        raise NoProposal(f"{folder.name} must be a plain folder")
    try:
        files = {name: text for name in (HARNESS, CODE, REASONING) if (text := read_source(folder / name)) is not None}
    except ClewError as error:
        raise NoProposal(str(error)) from None
    if not files.keys() & {HARNESS, CODE}:
        raise NoProposal(f"neither {folder.name}/{HARNESS} nor {folder.name}/{CODE} was written")
    return files


def require_permitted(harness: Harness, spec: Spec) -> None:
    start, mutable = spec.candidates.start, spec.candidates.mutable
    changed = {
        "settings": harness.settings != start.settings,
        "prompts": harness.prompts != start.prompts,
        "policy": (harness.policy, harness.code) != (start.policy, start.code),
    }
    if fixed := [part for part, differs in changed.items() if differs and part not in mutable]:
        raise ClewError(f"it changes the {' and '.join(fixed)}, and only {' and '.join(mutable)} may change")


def essence(harness: Harness) -> Hashable:
    """Equal for two harnesses that differ only in their code's comments and layout."""
    code = harness.code
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        code = code and ast.dump(ast.parse(code))
    return code or harness.policy, harness.settings, harness.prompts


def check_interface(harness: Harness, spec: Spec, log: TextIO | None = None) -> None:
    """Raises CandidateFailed unless its code loads, and ranks a small scene and an empty one."""
    if harness.code:
        scene = replace(_sample(), settings=harness.settings)
        with confined(harness.code, spec.candidates, log or io.StringIO()) as policy:
            policy.rank(scene)
            policy.rank(replace(scene, observations=[], use={}, nearest=[]))


def _sample() -> Scene:
    def seen(kind: Kind, text: str, position: int, action: Observation | None = None) -> Observation:
        prose = frozenset(terms(text) if kind in ("decision", "fact", "failure") else ())
        return Observation(kind, text, f"sample:{position + 1}", position, frozenset(names(text)), prose, action=action)

    reading, testing = seen("action", "bash: cat app/config.py", 1), seen("action", "bash: pytest tests/test_app.py", 3)
    observations = [
        reading,
        seen("excerpt", "def load_config(path):", 2, reading),
        testing,
        seen("failure", "KeyError: 'db_port'", 4, testing),
        seen("fact", "The cause is that load_config drops unknown keys.", 5),
        seen("decision", "I will keep unknown keys.", 5),
    ]
    use = {name: 1.0 for one in observations for name in one.names}
    nearest = [(seen("passage", "db_port is read at start-up.", 2), 0.8)]
    return Scene("Mend the failing test.", "Now for the change.", observations, 8, 2000, use, lambda _: 1.0, nearest)


BRIEF, SUMMARY, PROPOSAL = "BRIEF.md", "scores.json", "proposal"
# Clew's own source is the description of the interface that cannot go stale.
INTERFACE = ("window/policy.py", "library/harness.py", "ledger/observation.py", "window/policies/ranked.py")


@contextmanager
def workspace(spec: Spec, candidates: Sequence[Candidate]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="clew-proposer-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        (folder / PROPOSAL).mkdir()
        (folder / BRIEF).write_text(brief(spec), encoding="utf-8")
        rows = (msgspec.json.encode(standing(one, candidates, spec)) for one in candidates)
        (folder / SUMMARY).write_bytes(b"[\n" + b",\n".join(rows) + b"\n]\n")
        (folder / "interface").mkdir()
        for source in INTERFACE:
            (folder / "interface" / Path(source).name).write_bytes(files("clew").joinpath(source).read_bytes())
        for one in candidates:
            shutil.copytree(one.folder, folder / "candidates" / one.name, ignore=_links)
        yield folder


def brief(spec: Spec) -> str:
    rules = spec.candidates
    return Template(read_prompt(__package__, "brief")).substitute(
        unit=spec.unit,
        fixed="; ".join(spec.fixed) or "everything else",
        mutable=", ".join(rules.mutable),
        window=f"{spec.agent.window:,} tokens" if spec.agent.window else "as large as the model's",
        doubling_gain=rules.doubling_gain,
        seconds=f"{rules.seconds:g}",
        megabytes=rules.megabytes,
        result=trial.RESULT,
    )


def _links(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if Path(folder, name).is_symlink()]


OUTPUT_KEPT, OUTPUT_QUOTED = 20_000, 200  # from the end of what it printed: as its reasoning, and in an error
_SIGNPOSTS = ("CLEW_HOME", "OLDPWD")  # they lead to the store


def by_command(line: str, spec: Spec, seconds: float) -> Proposer:
    """It runs in the proposer's folder, with the brief on standard input. It keeps the user's keys, which it needs."""
    command = _parsed(line, spec)
    name = Path(command[0]).name

    def propose(candidates: Sequence[Candidate]) -> Proposal:
        with (
            workspace(spec, candidates) as folder,
            (folder / BRIEF).open("rb") as brief,
            tempfile.TemporaryFile() as output,
        ):
            env = {key: value for key, value in os.environ.items() if key not in _SIGNPOSTS} | {"PWD": str(folder)}
            arguments = filled(command, spec, folder=folder, brief=(folder / BRIEF).read_text(encoding="utf-8"))
            with tethered(arguments, stdin=brief, stdout=output, stderr=output, cwd=folder, env=env) as (child, _):
                try:
                    status = child.wait(seconds)
                except subprocess.TimeoutExpired:
                    raise NoProposal(f"{name} took over {seconds:g} s; --seconds gives it longer") from None
            said = mask(tail(output, OUTPUT_KEPT))
            if status:
                last = "".join(filter(str.isprintable, squeeze(said)[-OUTPUT_QUOTED:]))
                raise NoProposal(f"{name} exited with {status}" + (f": {last}" if last else ""))
            return {REASONING: said} | read_proposal(folder / PROPOSAL)

    return propose


def _parsed(line: str, spec: Spec) -> list[str]:
    """No shell sees it. It will run elsewhere, so an argument that names a file here becomes that file's whole path."""
    try:
        words = shlex.split(line.replace("\\", "\\\\") if sys.platform == "win32" else line)  # there, part of a path
    except ValueError as error:
        raise CannotRun(f"cannot read the proposer's command: {error}") from None
    is_file = os.path.isfile  # unlike a Path's, it takes a word of any length
    words = [str(Path(word).absolute()) if word != BRIEF and is_file(word) else word for word in words]
    if not words or not shutil.which(filled(words, spec)[0]):
        raise CannotRun(f"cannot run the proposer {line!r:.80}; give `settings`, `model`, or a command")
    return words


TURNS = 30  # replies: enough to read a few traces, write, and mend a mistake
MAX_TOKENS = 8192  # of a reply, which may hold a whole policy
PAGE = 6000  # characters of a file
MOST_LISTED, MOST_FOUND, AROUND = 100, 20, 100  # names; matches; characters on each side of one
WRITABLE = tuple(f"{PROPOSAL}/{name}" for name in (HARNESS, CODE, REASONING))


class _List(Struct):
    path: str = "."


class _Search(Struct):
    text: str
    path: str = "."


class _Read(Struct):
    path: str
    offset: int = 0


class _Write(Struct):
    path: str
    text: str


def by_model(llm: Llm, spec: Spec, seconds: float) -> Proposer:
    def propose(candidates: Sequence[Candidate]) -> Proposal:
        with workspace(spec, candidates) as folder:

            def check(_: str) -> None:
                """The model is told what is wrong, while it can still mend that."""
                read_proposal(folder / PROPOSAL)
                harness = read_harness(folder / PROPOSAL, spec.candidates.start)
                require_permitted(harness, spec)
                check_interface(harness, spec)

            tools, scores = _Folder(folder).tools(), (folder / SUMMARY).read_text(encoding="utf-8")
            try:
                said = llm.work(
                    "propose",
                    brief(spec),
                    f"{SUMMARY}:\n{scores}",
                    tools.schemas,
                    tools.dispatch,
                    str,
                    check=check,
                    turns=TURNS,
                    seconds=seconds,
                    max_tokens=MAX_TOKENS,
                )
            except BadOutput as error:  # what it wrote is a candidate all the same, for the next round to learn from
                if not any((folder / PROPOSAL).iterdir()):
                    raise NoProposal(str(error)) from None
                said = ""
            return {REASONING: said} | read_proposal(folder / PROPOSAL)

    return propose


class _Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def tools(self) -> Tools:
        return Tools(
            [
                Tool("list", "List a folder, with each file's size.", _List, self._list),
                Tool("search", "Find a text, in any case, in a file or under a folder.", _Search, self._search),
                Tool("read", "Read a page of a file, from an offset in characters.", _Read, self._read),
                Tool("write", f"Write the whole of one of {', '.join(WRITABLE)}.", _Write, self._write),
            ]
        )

    def _list(self, asked: _List) -> str:
        path = self._find(asked.path)
        found = sorted(path.iterdir()) if path.is_dir() else [path]
        listed = [f"{one.name}/" if one.is_dir() else f"{one.name} {one.stat().st_size}" for one in found]
        more = [f"and {len(found) - MOST_LISTED} more"] if len(found) > MOST_LISTED else []
        return "\n".join([*listed[:MOST_LISTED], *more]) or "It is empty."

    def _search(self, asked: _Search) -> str:
        if not asked.text:
            raise ClewError("give a text to find")
        found = list(islice(self._matches(asked), MOST_FOUND + 1))
        more = ["There are more; narrow the path."] if len(found) > MOST_FOUND else []
        return "\n".join([*found[:MOST_FOUND], *more]) or "Nothing was found."

    def _matches(self, asked: _Search) -> Iterator[str]:
        path, pattern = self._find(asked.path), re.compile(re.escape(asked.text), re.IGNORECASE)
        for file in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
            text = file.read_text(encoding="utf-8", errors="replace")
            for match in pattern.finditer(text):
                around = text[max(match.start() - AROUND, 0) : match.end() + AROUND]
                yield f"{file.relative_to(self._root).as_posix()} at {match.start()}: {squeeze(around)}"

    def _read(self, asked: _Read) -> str:
        if (path := self._find(asked.path)).is_dir():
            return self._list(_List(asked.path))
        text, start = path.read_text(encoding="utf-8", errors="replace"), max(asked.offset, 0)
        more = f"\n[Of {len(text):,} characters. Read on from offset {start + PAGE}.]"
        return text[start : start + PAGE] + (more if start + PAGE < len(text) else "")

    def _write(self, asked: _Write) -> str:
        if (name := asked.path.removeprefix("./")) not in WRITABLE:
            raise ClewError(f"only {', '.join(WRITABLE)} can be written")
        if len(data := asked.text.encode(errors="replace")) > SOURCE_LIMIT:
            raise ClewError("a file may have 1 MiB at most")
        (self._root / name).write_bytes(data)
        return f"Wrote {name}. When the proposal is whole, answer with your reasoning."

    def _find(self, name: str) -> Path:
        try:
            if (path := (self._root / name).resolve()).is_relative_to(self._root) and path.exists():
                return path
        except (OSError, ValueError):
            pass
        raise ClewError(f"there is no {name!r:.200} in your folder; `list` shows what there is")


AT_RANDOM = 6  # candidates before the sampler follows the scores; its own ten would be half of a usual budget
WIDE = 100  # times its least value, from which a range is searched on a log scale
DRAWS = 100  # for settings that are allowed together and new


def by_settings(spec: Spec) -> Proposer:
    """The study is made anew from the candidates each time, so there is no state to lose, and others' count too."""
    try:
        import optuna
    except ImportError:
        raise ClewError("a search over settings needs optuna: pip install 'clew-memory[optimize]'") from None
    if "settings" not in spec.candidates.mutable:
        raise ClewError("candidates.mutable has no `settings` to search; give --proposer a model or a command")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    start, space = spec.candidates.start, _space()

    def propose(candidates: Sequence[Candidate]) -> Proposal:
        sampler = optuna.samplers.TPESampler(seed=(spec.seed + len(candidates)) % 2**32, n_startup_trials=AT_RANDOM)
        study, tried = optuna.create_study(direction="maximize", sampler=sampler), set()
        for one in candidates:
            if one.harness and structs.replace(one.harness, settings=start.settings) == start:
                tried.add(one.harness.settings)
                if one.basis:
                    values, value = structs.asdict(one.harness.settings), worth(one, candidates[0], spec)
                    study.add_trial(optuna.trial.create_trial(params=values, distributions=space, value=value))
        known = len(study.trials)
        for _ in range(DRAWS):
            drawn = study.ask(space)
            study.tell(drawn, state=optuna.trial.TrialState.FAIL)  # the sampler passes over it at the next draw
            values = {name: round(value, 2) for name, value in drawn.params.items()}
            if _is_allowed(values) and WindowSettings(**values) not in tried:
                how = "at random" if known < AT_RANDOM else f"near the worthiest of {known} candidates"
                return {HARNESS: tomlkit.dumps({"settings": values}), REASONING: f"Drawn by optuna, {how}.\n"}
        raise NoProposal("optuna found no new settings")

    return propose


def _space() -> "dict[str, BaseDistribution]":
    """The ranges are those that the settings themselves declare."""
    from optuna.distributions import FloatDistribution

    space: dict[str, BaseDistribution] = {}
    for field in structs.fields(WindowSettings):
        kind = inspect.type_info(field.type)
        if isinstance(kind, inspect.FloatType) and kind.ge is not None and kind.le is not None:
            space[field.name] = FloatDistribution(kind.ge, kind.le, log=0 < WIDE * kind.ge <= kind.le)
    return space


def _is_allowed(values: dict[str, float]) -> bool:
    try:
        WindowSettings(**values)
    except ValueError:
        return False
    return True
