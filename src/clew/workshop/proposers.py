"""The three proposers of candidates: optuna's search over the settings, a language model, or any command."""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Any

import msgspec
import tomlkit
from msgspec import Struct, structs

from clew.errors import BadOutput, ClewError
from clew.library.harness import WindowSettings
from clew.models.llm import Llm, load_llm, read_prompt
from clew.models.toolbox import Tool, Tools
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.words import squeeze
from clew.workshop.candidates import (
    HARNESS,
    REASONING,
    SCORES,
    Candidate,
    check_interface,
    read_harness,
    read_sources,
    require_permitted,
    standings,
    worth,
)
from clew.workshop.spec.oracles import fill_command, run_command
from clew.workshop.spec.schema import Spec, errors_at
from clew.workshop.trials.isolation import CODE
from clew.workshop.trials.trial import RESULT

BRIEF, PROPOSAL = "BRIEF.md", "proposal"
# Clew's own source is the description of the interface that cannot go stale.
INTERFACE = (
    "window/policy.py",
    "library/harness.py",
    "ledger/observation.py",
    "window/policies/ranked.py",
    "window/policies/working_set.py",
)
AT_RANDOM = 6  # candidates before optuna follows the scores; its own ten would be half of a usual budget
WIDE = 100  # times its least value, from which a range is searched on a log scale
DRAWS = 100  # for settings that are allowed together and new
TURNS = 30  # of a model: enough to read a few traces, write, and fix a mistake
MAX_TOKENS = 8192  # of its reply, which may hold a whole policy
PAGE = 6000  # characters of a file
MOST_LISTED, MOST_FOUND, AROUND = 100, 20, 100  # names; matches; characters on each side of one
WRITABLE = tuple(f"{PROPOSAL}/{name}" for name in (HARNESS, CODE, REASONING))
# Is given every candidate so far, and returns the next one's source files by name.
Proposer = Callable[[Sequence[Candidate]], dict[str, str]]


class NoProposal(ClewError):
    """The proposer failed this time, and may do better at the next."""


def choose_proposer(choice: str | None, store: Store, spec: Spec, seconds: float) -> tuple[str, Proposer]:
    """Return the proposer that `--proposer` names, with a name for it."""
    if choice in (None, "model") and (llm := load_llm(store)):
        return llm.name, partial(propose_by_model, llm, spec, seconds)
    if choice == "model":
        raise ClewError("no language model is configured; set $CLEW_LLM, or give --proposer settings")
    if choice is not None and choice != "settings":
        return "a command", partial(_by_command, _parse_command(choice, spec), spec, seconds)
    if not find_spec("optuna"):
        raise ClewError("a search over settings needs optuna: pip install 'clew-memory[optimize]'")
    if "settings" not in spec.candidates.mutable:
        raise ClewError("candidates.mutable has no `settings` to search; give --proposer a model or a command")
    return "optuna", partial(_by_optuna, spec)


def _by_optuna(spec: Spec, candidates: Sequence[Candidate]) -> dict[str, str]:
    """Draw settings. The study is rebuilt each time, so there is no state to lose, and others' candidates count."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space: dict[str, Any] = {}
    for field in structs.fields(WindowSettings):  # the ranges are those that the settings themselves declare
        kind = msgspec.inspect.type_info(field.type)
        if isinstance(kind, msgspec.inspect.FloatType) and kind.ge is not None and kind.le is not None:
            is_wide = 0 < WIDE * kind.ge <= kind.le
            space[field.name] = optuna.distributions.FloatDistribution(kind.ge, kind.le, log=is_wide)
    sampler = optuna.samplers.TPESampler(seed=(spec.seed + len(candidates)) % 2**32, n_startup_trials=AT_RANDOM)
    study, start, tried = optuna.create_study(direction="maximize", sampler=sampler), spec.candidates.start, set()
    for one in candidates:
        if one.harness and structs.replace(one.harness, settings=start.settings) == start:
            tried.add(one.harness.settings)
            if one.basis:
                values, value = structs.asdict(one.harness.settings), worth(one, candidates[0], spec)
                study.add_trial(optuna.trial.create_trial(params=values, distributions=space, value=value))
    how = "at random" if len(study.trials) < AT_RANDOM else f"near the worthiest of {len(study.trials)} candidates"
    for _ in range(DRAWS):
        drawn = study.ask(space)
        study.tell(drawn, state=optuna.trial.TrialState.FAIL)  # the sampler passes over it at the next draw
        values = {name: round(value, 2) for name, value in drawn.params.items()}
        with suppress(ValueError):  # for settings that are not allowed together
            if WindowSettings(**values) not in tried:
                return {HARNESS: tomlkit.dumps({"settings": values}), REASONING: f"Drawn by optuna, {how}.\n"}
    raise NoProposal("optuna found no new settings")


def _by_command(command: list[str], spec: Spec, seconds: float, candidates: Sequence[Candidate]) -> dict[str, str]:
    """Run a command in the proposer's folder. It keeps the user's keys, which it needs, but not the store's path."""
    name, brief = Path(command[0]).name, _brief(spec)
    with _workspace(spec, candidates) as folder:
        env = {key: value for key, value in os.environ.items() if key not in ("CLEW_HOME", "OLDPWD")}
        filled = fill_command(command, spec, folder=folder, brief=brief)
        try:
            status, *output = run_command(filled, brief.encode(), seconds, cwd=folder, env=env | {"PWD": str(folder)})
        except subprocess.TimeoutExpired:
            raise NoProposal(f"{name} took over {seconds:g} s; --seconds gives it longer") from None
        said = "".join(map(mask, output))
        if status:
            last = "".join(filter(str.isprintable, squeeze(said)[-200:]))
            raise NoProposal(f"{name} exited with {status}" + (f": {last}" if last else ""))
        return {REASONING: said} | _read_proposal(folder)


def _parse_command(line: str, spec: Spec) -> list[str]:
    """Split a command with no shell. It will run elsewhere, so a word that names a file here becomes its whole path."""
    with errors_at("cannot read the proposer's command"):
        words = shlex.split(line.replace("\\", "\\\\") if sys.platform == "win32" else line)  # there, part of a path
    is_file = os.path.isfile  # unlike a Path's, it takes a word of any length
    words = [str(Path(word).absolute()) if word != BRIEF and is_file(word) else word for word in words]
    if not words or not shutil.which(fill_command(words, spec)[0]):
        raise ClewError(f"cannot run the proposer {line!r:.80}; give `settings`, `model`, or a command")
    return words


def propose_by_model(llm: Llm, spec: Spec, seconds: float, candidates: Sequence[Candidate]) -> dict[str, str]:
    """Have a language model write the proposal, with tools that reach no further than its folder."""
    with _workspace(spec, candidates) as folder:

        def check(_: str) -> None:
            """Tell the model what is wrong, while it can still fix that."""
            _read_proposal(folder)
            require_permitted(harness := read_harness(folder / PROPOSAL, spec.candidates.start), spec)
            if harness.code:
                check_interface(harness, spec, io.StringIO())

        tools, scores = _FolderTools(folder).tools(), f"{SCORES}:\n{(folder / SCORES).read_text(encoding='utf-8')}"
        work = partial(llm.work, check=check, turns=TURNS, seconds=seconds, max_tokens=MAX_TOKENS)
        try:
            said = work("propose", _brief(spec), scores, tools.schemas, tools.dispatch, str)
        except BadOutput as error:  # what it wrote is a candidate all the same, for the next round to learn from
            if not any((folder / PROPOSAL).iterdir()):
                raise NoProposal(str(error)) from None
            said = ""
        return {REASONING: said} | _read_proposal(folder)


@contextmanager
def _workspace(spec: Spec, candidates: Sequence[Candidate]) -> Iterator[Path]:
    """Yield the proposer's folder: a fresh copy of what the search has learnt, far from the store."""

    def links(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(parent, name).is_symlink()]

    with tempfile.TemporaryDirectory(prefix="clew-proposer-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        (folder / PROPOSAL).mkdir()
        (folder / BRIEF).write_text(_brief(spec), encoding="utf-8")
        rows = map(msgspec.json.encode, standings(candidates, spec))
        (folder / SCORES).write_bytes(b"[\n" + b",\n".join(rows) + b"\n]\n")
        (folder / "interface").mkdir()
        for source in INTERFACE:
            (folder / "interface" / Path(source).name).write_bytes(files("clew").joinpath(source).read_bytes())
        for one in candidates:
            shutil.copytree(one.folder, folder / "candidates" / one.name, ignore=links)
        yield folder


def _brief(spec: Spec) -> str:
    return Template(read_prompt(__package__, "brief")).substitute(
        unit=spec.unit,
        fixed="; ".join(spec.fixed),
        mutable=", ".join(spec.candidates.mutable),
        window=f"{spec.agent.window:,} tokens" if spec.agent.window else "as large as the model's",
        doubling_gain=spec.candidates.doubling_gain,
        seconds=f"{spec.candidates.seconds:g}",
        megabytes=spec.candidates.megabytes,
        result=RESULT,
    )


def _read_proposal(workspace: Path) -> dict[str, str]:
    if (workspace / PROPOSAL).is_symlink():
        raise NoProposal(f"{PROPOSAL} must be a plain folder")
    try:
        sources = read_sources(workspace / PROPOSAL, HARNESS, CODE, REASONING)
    except ClewError as error:
        raise NoProposal(str(error)) from None
    if not sources.keys() & {HARNESS, CODE}:
        raise NoProposal(f"neither {PROPOSAL}/{HARNESS} nor {PROPOSAL}/{CODE} was written")
    return sources


class _ListFiles(Struct):
    path: str = "."


class _SearchFiles(Struct):
    text: str
    path: str = "."


class _ReadFile(Struct):
    path: str
    offset: int = 0


class _WriteFile(Struct):
    path: str
    text: str


class _FolderTools:
    def __init__(self, root: Path) -> None:
        self._root = root

    def tools(self) -> Tools:
        return Tools(
            [
                Tool("list", "List a folder, with each file's size.", _ListFiles, self._list),
                Tool("search", "Find a text, in any case, in a file or under a folder.", _SearchFiles, self._search),
                Tool("read", "Read a page of a file, from an offset in characters.", _ReadFile, self._read),
                Tool("write", f"Write the whole of one of {', '.join(WRITABLE)}.", _WriteFile, self._write),
            ]
        )

    def _list(self, asked: _ListFiles) -> str:
        path = self._find(asked.path)
        found = sorted(path.iterdir()) if path.is_dir() else [path]
        listed = [f"{one.name}/" if one.is_dir() else f"{one.name} {one.stat().st_size}" for one in found]
        more = [f"and {len(found) - MOST_LISTED} more"] if len(found) > MOST_LISTED else []
        return "\n".join([*listed[:MOST_LISTED], *more]) or "It is empty."

    def _search(self, asked: _SearchFiles) -> str:
        if not asked.text:
            raise ClewError("give a text to find")
        path, found = self._find(asked.path), list[str]()
        for file in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
            text = file.read_text(encoding="utf-8", errors="replace")
            for match in re.finditer(re.escape(asked.text), text, re.IGNORECASE):
                if len(found) == MOST_FOUND:
                    return "\n".join([*found, "There are more; narrow the path."])
                around = text[max(match.start() - AROUND, 0) : match.end() + AROUND]
                found.append(f"{file.relative_to(self._root).as_posix()} at {match.start()}: {squeeze(around)}")
        return "\n".join(found) or "Nothing was found."

    def _read(self, asked: _ReadFile) -> str:
        if (path := self._find(asked.path)).is_dir():
            return self._list(_ListFiles(asked.path))
        text, start = path.read_text(encoding="utf-8", errors="replace"), max(asked.offset, 0)
        more = f"\n[Of {len(text):,} characters. Read on from offset {start + PAGE}.]"
        return text[start : start + PAGE] + (more if start + PAGE < len(text) else "")

    def _write(self, asked: _WriteFile) -> str:
        if (name := asked.path.removeprefix("./")) not in WRITABLE:
            raise ClewError(f"only {', '.join(WRITABLE)} can be written")
        (self._root / name).write_bytes(asked.text.encode(errors="replace"))
        return f"Wrote {name}. When the proposal is whole, answer with your reasoning."

    def _find(self, name: str) -> Path:
        with suppress(OSError, ValueError):
            if (path := (self._root / name).resolve()).is_relative_to(self._root) and path.exists():
                return path
        raise ClewError(f"there is no {name!r:.200} in your folder; `list` shows what there is")
