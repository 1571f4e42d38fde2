"""Setting a search's finalist against the incumbent on the held-out split. Nothing is written on the search's side."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, structs

from clew.errors import ClewError
from clew.trace.store import Store
from clew.window.harness import Harness
from clew.window.promoted import find_promoted, require_trusted
from clew.workshop.budgeting import Purse
from clew.workshop.candidates import Candidate, finalist, list_candidates
from clew.workshop.checking import require_valid
from clew.workshop.comparison import Comparison, compare
from clew.workshop.exposure import require_unseen
from clew.workshop.held_out import Tally, count_use
from clew.workshop.running import Progress, run_trials
from clew.workshop.scheduling import schedule
from clew.workshop.spec import Spec
from clew.workshop.tasks import load_tasks
from clew.workshop.trial import Arm
from clew.workshop.vouching import require_vouched
from clew.workshop.winning import Ruling, rule

INCUMBENT, CHALLENGER = "incumbent", "challenger"  # the arms


class Side(Struct, frozen=True):
    name: str
    harness: Harness
    search_success: float | None = None  # None if the search has not scored it on the challenger's tasks
    search_cost: float | None = None


class Contest(NamedTuple):
    incumbent: Side
    challenger: Side
    search_tasks: int


class Decision(Struct, frozen=True, kw_only=True):
    """It holds sums alone, and nothing of any one held-out task."""

    spec: str
    ruling: Ruling
    incumbent: Side
    challenger: Side
    search_tasks: int
    held_out: Comparison | None = None
    uses: Tally | None = None


def contest_for(store: Store, spec: Spec, name: str | None = None) -> Contest:
    """The candidate of that name, or else the finalist, and what it has to beat. No code has run yet."""
    candidates = list_candidates(store, spec)
    chosen = finalist(store, spec) if name is None else _named(candidates, name, spec)
    if not (chosen.harness and chosen.scores and chosen.basis):
        raise ClewError(f"candidate {chosen.name} has no score on the search split, so it cannot be promoted")
    require_vouched(chosen.harness, spec, Path(chosen.folder))
    promoted = find_promoted(store, spec.name)
    holder = Side(promoted.place.ref, require_trusted(promoted)) if promoted else Side("start", spec.candidates.start)
    for one in candidates:
        if one.harness == holder.harness and one.basis == chosen.basis:
            holder = Side(holder.name, holder.harness, one.quality, one.cost)
    return Contest(holder, Side(chosen.name, chosen.harness, chosen.quality, chosen.cost), len(chosen.scores.tasks))


def decide(store: Store, spec: Spec, contest: Contest, parallel: int, progress: Progress) -> Decision:
    """A use of the held-out tasks is counted only once nothing else stands in the way."""
    incumbent, challenger, searched = contest

    def decision(ruling: Ruling) -> Decision:
        return Decision(
            spec=spec.name, ruling=ruling, incumbent=incumbent, challenger=challenger, search_tasks=searched
        )

    if challenger.harness == incumbent.harness:
        return decision(Ruling("incumbent", f"it is the same as the incumbent, {incumbent.name}"))
    require_valid(store, spec, searching=True)
    tasks = load_tasks(store, spec, "held-out")
    require_unseen(store, spec, tasks)
    arms = [Arm(INCUMBENT, incumbent.harness), Arm(CHALLENGER, challenger.harness)]
    jobs = schedule(store, spec, "held-out", tasks, arms)
    if spec.budget.trials and len(jobs) > spec.budget.trials:
        raise ClewError(f"promoting takes {len(jobs):,} trials and the budget is {spec.budget.trials:,}; raise it")
    uses = count_use(store, "promote", f"{challenger.name} against {incumbent.name}", jobs)
    sitting = run_trials(
        jobs, Purse(spec), store.settings, parallel=parallel, progress=progress, label="Held-out trials"
    )
    results = [result for result in sitting.of(jobs) if result.score is not None]
    if len(results) < len(jobs):  # and no figures, or one could stop at a lucky moment and look
        why = sitting.stopped or "some could not be scored"
        reason = f"only {len(results)} of {len(jobs)} trials are done, as {why}; the same command resumes them"
        return structs.replace(decision(Ruling("incomplete", reason)), uses=uses)
    compared = structs.replace(compare(results, INCUMBENT, spec), kinds={})
    ruling = rule(compared.arm(CHALLENGER), compared.arm(INCUMBENT), spec.candidates.margin)
    return structs.replace(decision(ruling), held_out=compared, uses=uses)


def _named(candidates: Sequence[Candidate], name: str, spec: Spec) -> Candidate:
    for one in candidates:
        if one.name.lstrip("0") == name.lstrip("0") and name:
            return one
    known = f"it has {candidates[0].name} to {candidates[-1].name}" if candidates else "run `clew optimize` first"
    raise ClewError(f"{spec.name} has no candidate {name!r:.80}; {known}")
