"""A search's candidates: their folders, what they must pass, their scores, the frontier, and the finalist."""

import math
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, TextIO

import msgspec
import tomlkit
from msgspec import Struct

from clew.decoding import load_toml
from clew.errors import ClewError
from clew.ledger.observation import Kind, Observation
from clew.library.document import decode
from clew.library.harness import DEFAULT, Harness, may_be_tried
from clew.store.store import Store
from clew.window.policy import Scene
from clew.words import names, terms
from clew.workshop.spec.schema import Spec, errors_at, read_small
from clew.workshop.trials.experiment import Experiment
from clew.workshop.trials.isolation import CODE, confined
from clew.workshop.trials.trial import load_file

# A candidate's folder. A proposer writes these two and CODE.
HARNESS, REASONING = "harness.toml", "reasoning.md"
SCORES, TRACES = "scores.json", "traces"


class Scores(Struct, frozen=True, omit_defaults=True):
    status: Literal["scored", "repeat", "refused", "failed"]
    basis: str  # a digest of the tasks and of all else that is fixed; only scores with the same can be compared
    quality: float | None = None  # the mean score
    cost: float | None = None  # the mean bill, in tokens at the plain price
    problem: str = ""  # why it has no scores
    tasks: dict[str, float] = {}


class Candidate:
    """A candidate as its folder holds it. The folders are named 000, 001 and so on."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.name = folder, folder.name
        self.harness: Harness | None = None  # if its source cannot be read
        with suppress(ClewError):
            self.harness = read_harness(folder) if (folder / HARNESS).exists() else None
        self.scores = scores = load_file(folder / SCORES, Scores)  # None until its trials have all been run
        self.basis = scores.basis if scores and scores.status == "scored" else None
        self.quality, self.cost = (scores.quality or 0.0, scores.cost or 0.0) if scores else (0.0, 0.0)

    def sources(self) -> dict[str, str]:
        """Return the text of each readable file that its proposer wrote."""
        texts: dict[str, str] = {}
        for name in (REASONING, HARNESS, CODE):
            with suppress(ClewError):
                texts |= read_sources(self.folder, name)
        return {name: text for name, text in texts.items() if text}


def read_sources(folder: Path, *names: str) -> dict[str, str]:
    """Return those of these files that exist. A link is refused, since its target would be shown to a proposer."""
    texts = {}
    for path in filter(os.path.lexists, (folder / name for name in names)):
        if path.is_symlink() or not path.is_file():
            raise ClewError(f"{path.name} must be a plain file")
        with errors_at(path.name):
            texts[path.name] = decode(read_small(path)).text
    return texts


def read_harness(folder: Path, base: Harness = DEFAULT) -> Harness:
    """Read a folder's harness. What its files leave out is as in `base`."""
    texts, table = read_sources(folder, HARNESS, CODE), msgspec.to_builtins(base)
    with errors_at(HARNESS):
        for key, value in load_toml(texts.get(HARNESS, "").encode()).items():
            if key == "code":
                raise ValueError(f"code belongs in {CODE}")
            table[key] = table[key] | value if isinstance(value, dict) and isinstance(table.get(key), dict) else value
        code = texts.get(CODE, base.code)
        return msgspec.convert(table | {"code": code if code.strip() else ""}, Harness)


def write_harness(folder: Path, harness: Harness) -> None:
    """Write every setting out, so that the folder means the same when Clew's defaults change."""
    table = msgspec.to_builtins(harness)
    folder.mkdir(parents=True, exist_ok=True)
    if code := table.pop("code"):
        (folder / CODE).write_bytes(code.encode())
    else:
        (folder / CODE).unlink(missing_ok=True)
    (folder / HARNESS).write_bytes(tomlkit.dumps(table).encode())


def candidates_folder(store: Store, spec: Spec) -> Path:
    return Experiment(store, spec).folder / "candidates"


def read_candidates(parent: Path) -> list[Candidate]:
    """Return a search's candidates in the order in which they were proposed."""
    folders = (folder for folder in parent.glob("*") if folder.name.isdecimal() and folder.is_dir())
    return [Candidate(folder) for folder in sorted(folders, key=lambda folder: int(folder.name))]


def stored_searches(store: Store) -> dict[str, list[Candidate]]:
    """Return the candidates of every search, by its spec's name."""
    folders = sorted(store.private.glob("workshop/*/search/candidates"))
    return {folder.parts[-3]: read_candidates(folder) for folder in folders}


def starting_point(candidates: Sequence[Candidate], spec: Spec) -> Candidate | None:
    return next((one for one in candidates if one.basis and one.harness == spec.candidates.start), None)


def frontier(candidates: Sequence[Candidate], basis: str | None) -> list[Candidate]:
    """Return those scored on this basis that no other matches in both quality and cost, cheapest first."""
    kept: list[Candidate] = []
    for one in sorted(candidates, key=lambda one: (one.cost, -one.quality)):
        if one.harness and basis and one.basis == basis and (not kept or one.quality > kept[-1].quality):
            kept.append(one)
    return kept


def worth(candidate: Candidate, start: Candidate, spec: Spec) -> float:
    """Return its gain in quality over the start, less what the spec asks for each doubling of the cost."""
    doublings = math.log2(max(candidate.cost, 1) / max(start.cost, 1))
    return candidate.quality - start.quality - spec.candidates.doubling_gain * doublings


def finalist(candidates: Sequence[Candidate], spec: Spec) -> Candidate | None:
    """Return the worthiest on the frontier that is within the margin of the start's quality, if it is worth more."""
    if (start := starting_point(candidates, spec)) is None:
        return None
    close = [one for one in frontier(candidates, start.basis) if one.quality >= start.quality - spec.candidates.margin]
    best = max([start, *close], key=lambda one: worth(one, start, spec))
    return None if best is start else best


def standings(candidates: Sequence[Candidate], spec: Spec) -> Iterator[dict[str, object]]:
    """Yield each one's line in a report. The first is the start."""
    best = frontier(candidates, candidates[0].basis) if candidates else []
    for one in candidates:
        if one.scores and not one.basis:
            yield {"name": one.name, "status": one.scores.status, "problem": one.scores.problem}
        else:
            figures = {"quality": round(one.quality, 4), "cost": round(one.cost)}
            rank = {"worth": round(worth(one, candidates[0], spec), 4), "on_frontier": one in best}
            yield {"name": one.name, "status": "scored", **figures, **rank}


def require_permitted(harness: Harness, spec: Spec) -> None:
    """Raise if a harness changes what the spec keeps fixed."""
    start, mutable = spec.candidates.start, spec.candidates.mutable
    changed = {
        "settings": harness.settings != start.settings,
        "prompts": harness.prompts != start.prompts,
        "policy": (harness.policy, harness.code) != (start.policy, start.code),
    }
    if fixed := [part for part, differs in changed.items() if differs and part not in mutable]:
        raise ClewError(f"it changes the {' and '.join(fixed)}, and only {' and '.join(mutable)} may change")


def require_made_here(harness: Harness, spec: Spec, folder: Path) -> None:
    """Raise if stored code came with a clone, or has changed. Whoever runs a spec has accepted its own start."""
    if harness.code != spec.candidates.start.code and not may_be_tried(harness.code):
        raise ClewError(
            f"the code of candidate {folder.name} was not made on this machine, or has changed since; "
            f"read it with `clew trust {shlex.quote(str(folder))}`"
        )


def check_interface(harness: Harness, spec: Spec, log: TextIO) -> None:
    """Raise CandidateFailed unless a harness's code loads, and ranks a small scene and an empty one."""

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
    empty = Scene("Fix the failing test.", "Now for the change.", [], 8, 2000, {}, lambda _: 1.0, [], harness.settings)
    with confined(harness.code, spec.candidates, log) as policy:
        policy.rank(replace(empty, observations=observations, use=use, nearest=nearest))
        policy.rank(empty)
