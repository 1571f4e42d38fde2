"""A search's candidates: their folders, their scores, and the finalist."""

import math
import shlex
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import tomlkit
from msgspec import Struct

from clew.errors import ClewError
from clew.library import trust
from clew.library.document import decode
from clew.library.harness import DEFAULT, Harness
from clew.store.store import Store
from clew.words import squeeze
from clew.workshop.spec.schema import Spec, Task
from clew.workshop.trials.experiment import split_folder
from clew.workshop.trials.trial import fingerprint, load, save

# A candidate's folder. The first three are its source, which a proposer writes.
HARNESS, CODE, REASONING, SCORES, TRACES = "harness.toml", "policy.py", "reasoning.md", "scores.json", "traces"
SOURCE_LIMIT = 2**20  # bytes of each file
Standing = Literal["scored", "repeat", "refused", "failed"]


class Scores(Struct, frozen=True, omit_defaults=True):
    status: Standing
    basis: str  # a digest of the tasks and of all else that is fixed; only scores with the same can be compared
    quality: float | None = None  # the mean score
    cost: float | None = None  # the mean bill, in tokens at the plain price
    problem: str = ""  # why it has no scores
    tasks: dict[str, float] = {}


class Candidate(Struct, frozen=True):
    name: str  # its folder's: 000, 001 and so on
    folder: str
    harness: Harness | None  # None if its source cannot be read
    scores: Scores | None = None  # None until its trials have all been run

    @property
    def basis(self) -> str | None:
        """What it was scored on. None unless it has a quality and a cost."""
        return self.scores.basis if self.scores and self.scores.status == "scored" else None

    @property
    def quality(self) -> float:
        return (self.scores and self.scores.quality) or 0.0

    @property
    def cost(self) -> float:
        return (self.scores and self.scores.cost) or 0.0


def read_harness(folder: Path, base: Harness = DEFAULT) -> Harness:
    """What the folder's files leave out is as in `base`."""
    text, code = read_source(folder / HARNESS), read_source(folder / CODE)
    try:
        table = tomllib.loads(text or "")
        if "code" in table:
            raise ValueError(f"code belongs in {CODE}")
        table["code"] = base.code if code is None else code if code.strip() else ""
        return msgspec.convert(_merged(msgspec.to_builtins(base), table), Harness)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ClewError(f"{HARNESS}: {str(error).replace('$.', '')}") from None


def write_harness(folder: Path, harness: Harness) -> None:
    """Every setting is spelled out, so that the folder means the same when Clew's defaults change."""
    table = msgspec.to_builtins(harness)
    del table["code"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / HARNESS).write_bytes(tomlkit.dumps(table).encode())
    if harness.code:
        (folder / CODE).write_bytes(harness.code.encode())
    else:
        (folder / CODE).unlink(missing_ok=True)


def read_source(path: Path) -> str | None:
    """None if there is no such file. A link is refused, since what it leads to would be shown to a proposer."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise ClewError(f"{path.name} must be a plain file")
    if not path.exists():
        return None
    if path.stat().st_size > SOURCE_LIMIT:
        raise ClewError(f"{path.name} may have 1 MiB at most")
    try:
        return decode(path.read_bytes()).text
    except ValueError as error:
        raise ClewError(f"{path.name}: {error}") from None


def candidates_folder(store: Store, spec: Spec) -> Path:
    return split_folder(store, spec, "search") / "candidates"


def list_candidates(store: Store, spec: Spec) -> list[Candidate]:
    return candidates_in(candidates_folder(store, spec))


def candidates_in(place: Path) -> list[Candidate]:
    """In the order in which they were proposed."""
    folders = (folder for folder in place.glob("*") if folder.name.isdecimal() and folder.is_dir())
    return [read_candidate(folder) for folder in sorted(folders, key=lambda folder: int(folder.name))]


def read_candidate(folder: Path) -> Candidate:
    try:
        harness = read_harness(folder) if (folder / HARNESS).exists() else None
    except ClewError:
        harness = None
    return Candidate(folder.name, str(folder), harness, load(folder / SCORES, Scores))


def starting_point(candidates: Sequence[Candidate], spec: Spec) -> Candidate | None:
    return next((one for one in _scored(candidates) if one.harness == spec.candidates.start), None)


def frontier(candidates: Sequence[Candidate], spec: Spec) -> list[Candidate]:
    """Of those that were scored on the same tasks as the start."""
    start = starting_point(candidates, spec)
    return undominated([one for one in _scored(candidates) if start and one.basis == start.basis])


def undominated(rivals: Sequence[Candidate]) -> list[Candidate]:
    """Those that no other matches in both quality and cost, cheapest first. Of equals, the earliest counts."""
    kept: list[Candidate] = []
    for one in sorted(rivals, key=lambda one: (one.cost, -one.quality)):
        if not kept or one.quality > kept[-1].quality:
            kept.append(one)
    return kept


def worth(candidate: Candidate, start: Candidate, spec: Spec) -> float:
    """Its gain in quality over the start, less what the spec asks for each doubling of the cost."""
    doublings = math.log2(max(candidate.cost, 1) / max(start.cost, 1))
    return candidate.quality - start.quality - spec.candidates.doubling_gain * doublings


def choose(candidates: Sequence[Candidate], spec: Spec) -> Candidate | None:
    """The worthiest on the frontier that is within the margin of the start's quality, if it is worth more than that."""
    if (start := starting_point(candidates, spec)) is None:
        return None
    least = start.quality - spec.candidates.margin
    better = [one for one in frontier(candidates, spec) if one.quality >= least and worth(one, start, spec) > 0]
    return max(better, key=lambda one: worth(one, start, spec), default=None)


def standing(candidate: Candidate, candidates: Sequence[Candidate], spec: Spec) -> dict[str, object]:
    """Its line in a report. The first of `candidates` is the start."""
    if (scores := candidate.scores) and scores.status != "scored":
        return {"name": candidate.name, "status": scores.status, "problem": scores.problem}
    return {
        "name": candidate.name,
        "status": "scored",
        "quality": round(candidate.quality, 4),
        "cost": round(candidate.cost),
        "worth": round(worth(candidate, candidates[0], spec), 4),
        "on_frontier": any(one is candidate for one in frontier(candidates, spec)),
    }


def finalist(store: Store, spec: Spec) -> Candidate:
    """The search's choice. It has a harness and scores."""
    candidates = list_candidates(store, spec)
    if starting_point(candidates, spec) is None:
        raise ClewError(f"{spec.name} has not been searched from this starting point; run `clew optimize` first")
    if (chosen := choose(candidates, spec)) is None:
        raise ClewError(f"no candidate of {spec.name} does better than the start; `clew optimize` can try more")
    return chosen


def _scored(candidates: Sequence[Candidate]) -> list[Candidate]:
    return [one for one in candidates if one.harness and one.basis]


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    tables = (key for key, value in changes.items() if isinstance(value, dict) and isinstance(base.get(key), dict))
    return base | changes | {key: base[key] | changes[key] for key in tables}


def vouch(harness: Harness) -> None:
    """Call it when a proposer that the user started hands over a candidate, and never for one that is read back."""
    trust.grant(harness.code, "proposed")


def is_vouched(harness: Harness, spec: Spec) -> bool:
    """A spec names commands and callables anyway, so whoever runs it has accepted the code that it starts from."""
    return harness.code == spec.candidates.start.code or trust.may_be_tried(harness.code)


def require_vouched(harness: Harness, spec: Spec, folder: Path) -> None:
    """Call it before any of a stored candidate's code runs, the interface check included."""
    if not is_vouched(harness, spec):
        raise ClewError(
            f"the code of candidate {folder.name} was not made on this machine, or has changed since; "
            f"read it with `clew trust {shlex.quote(str(folder))}`"
        )


SHOWN = "shown.json"  # digests; it lies among the candidates, and so goes when they do


def note_shown(store: Store, spec: Spec, tasks: Sequence[Task]) -> None:
    save(_file(store, spec), sorted(_shown(store, spec) | _marks(tasks)))


def has_shown_others(store: Store, spec: Spec, tasks: Sequence[Task]) -> bool:
    return not _shown(store, spec) <= _marks(tasks)


def require_unseen(store: Store, spec: Spec, held_out: Sequence[Task]) -> None:
    if seen := _shown(store, spec) & _marks(held_out):
        raise ClewError(
            f"the search of {spec.name} has seen {len(seen):,} of the tasks that are now held out; "
            "put back the seed and the splits that it had, "
            f"or delete {candidates_folder(store, spec)} and search afresh"
        )


def _file(store: Store, spec: Spec) -> Path:
    return candidates_folder(store, spec) / SHOWN


def _shown(store: Store, spec: Spec) -> set[str]:
    return set(load(_file(store, spec), list[str]) or ())


def _marks(tasks: Sequence[Task]) -> set[str]:
    return {fingerprint(task.id, squeeze(task.prompt)) for task in tasks}
