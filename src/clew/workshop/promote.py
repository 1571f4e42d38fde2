"""`clew promote`: try a search's finalist on the held-out tasks, and keep it if it wins."""

import platform
from collections.abc import Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from clew.errors import ClewError
from clew.library import trust
from clew.library.entry import SIZE_LIMIT
from clew.library.harness import Harness
from clew.library.library import Library
from clew.library.operations import Result, person
from clew.library.promoted_harnesses import FOLDER, find_promoted, require_trusted, write_entry
from clew.library.tree import Place, Tree
from clew.store.refs import new_id
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.times import utc_iso
from clew.window.policy import names_harness
from clew.words import squeeze
from clew.workshop.search.candidates import Candidate, finalist, list_candidates, require_unseen, require_vouched
from clew.workshop.spec.check import require_valid
from clew.workshop.spec.schema import Spec
from clew.workshop.spec.tasks import load_tasks
from clew.workshop.statistics import Comparison, Difference, Summary, compare
from clew.workshop.trials.experiment import HeldOutUses, Progress, Purse, count_use, run_trials, schedule
from clew.workshop.trials.trial import Arm

SAVING = 0.05  # of the incumbent's cost; the cost is an estimate, and a smaller saving is within its error
Ground = Literal["better", "cheaper", "incomplete", "failed", "worse", "unproven", "incumbent"]


class Ruling(Struct, frozen=True):
    ground: Ground
    reason: str

    @property
    def wins(self) -> bool:
        return self.ground in ("better", "cheaper")


def rule(challenger: Summary, incumbent: Summary, margin: float) -> Ruling:
    """For a complete comparison. It reads the ends of the 95% intervals, and never a mean alone."""
    if failed := challenger.failures.get("candidate failed"):
        return Ruling("failed", f"its code failed in {failed} of {challenger.trials} trials")
    success = challenger.differences["success"]
    if success.low is None or success.high is None:
        return Ruling("unproven", "the held-out tasks all have one source, which gives no interval")
    if success.low > 0:
        return Ruling("better", f"it is better, by {_points(success.low)} or more")
    saving = _least_saving(challenger, incumbent)
    if saving >= SAVING and success.low >= -margin:
        loss = _points(-success.low)
        return Ruling("cheaper", f"it is cheaper, by {saving:.0%} or more, and worse by {loss} at most")
    if success.high < 0:
        return Ruling("worse", f"it is worse, by {_points(-success.high)} or more")
    if saving >= SAVING:
        loss, allowed = _points(-success.low), _points(margin)
        return Ruling("unproven", f"it is cheaper, but may be worse by {loss}, and the margin is {allowed}")
    ends = f"from {_points(-success.low)} worse to {_points(success.high)} better"
    return Ruling("unproven", f"it is not clearly cheaper, and on these tasks may be anything {ends}")


def _least_saving(challenger: Summary, incumbent: Summary) -> float:
    """As a share. Dollars count the replies too, so they decide where the spec has prices."""
    measure = "dollars" if "dollars" in challenger.differences else "cost"
    difference, whole = challenger.differences.get(measure), getattr(incumbent, measure)
    return -difference.high / whole if difference and difference.high is not None and whole else 0.0


def _points(share: float) -> str:
    return f"{abs(100 * share):.1f} points"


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


class PromotionDecision(Struct, frozen=True, kw_only=True):
    """It holds sums alone, and nothing of any one held-out task."""

    spec: str
    ruling: Ruling
    incumbent: Side
    challenger: Side
    search_tasks: int
    held_out: Comparison | None = None
    uses: HeldOutUses | None = None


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


def decide(store: Store, spec: Spec, contest: Contest, parallel: int, progress: Progress) -> PromotionDecision:
    """A use of the held-out tasks is counted only once nothing else stands in the way."""
    incumbent, challenger, searched = contest

    def decision(ruling: Ruling) -> PromotionDecision:
        return PromotionDecision(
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


HEADERS = "measure", "split", "incumbent", "candidate", "difference", "95% interval"
_FORMS = {"success": ".1%", "cost": ",.0f", "tokens": ",.0f", "dollars": ".5f"}


def figures(decision: PromotionDecision) -> list[list[str]]:
    """Each measure on the search split next to the same on the held-out one, where overfitting shows."""
    if decision.held_out is None:
        return []
    old, new = decision.held_out.arm(INCUMBENT), decision.held_out.arm(CHALLENGER)
    searched = {
        "success": (decision.incumbent.search_success, decision.challenger.search_success),
        "cost": (decision.incumbent.search_cost, decision.challenger.search_cost),
    }
    rows = []
    for measure, form in _FORMS.items():
        if difference := new.differences.get(measure):
            if measure in searched:
                rows.append([measure, "search", *_cells(*searched[measure], form), ""])
            cells = _cells(getattr(old, measure), getattr(new, measure), form)
            rows.append([measure, "held-out", *cells, _interval(difference, form)])
    return rows


def extent(decision: PromotionDecision) -> str:
    if decision.held_out is None:
        return ""
    success = decision.held_out.arm(CHALLENGER).differences["success"]
    return f"{decision.search_tasks:,} in the search; {success.tasks:,} held out, from {success.sources:,} sources"


def looks_overfitted(decision: PromotionDecision) -> bool:
    """Whether the search's gain is more than the held-out interval allows."""
    old, new = decision.incumbent.search_success, decision.challenger.search_success
    if decision.held_out is None or old is None or new is None:
        return False
    high = decision.held_out.arm(CHALLENGER).differences["success"].high
    return high is not None and new - old > max(high, 0)


def account(decision: PromotionDecision, spec: Spec, encoder: str) -> str:
    """The Markdown that opens a promoted harness's entry."""
    agent, uses = spec.agent, decision.uses
    facts = {
        "Spec": spec.name + (f". {spec.unit}" if spec.unit else ""),
        "Model": agent.model or "none named",
        "Window": f"{agent.window:,} tokens" if agent.window else "",
        "Incumbent": decision.incumbent.name if decision.incumbent.name == "start" else "the harness promoted before",
        "Tasks": extent(decision),
        "Uses of the held-out tasks": f"{uses.used} of {uses.allowed}, this one included" if uses else "",
        "Versions": f"Clew {version('clew-memory')}, Python {platform.python_version()}, encoder {encoder}",
    }
    table = [HEADERS, ["---"] * len(HEADERS), *figures(decision)]
    parts = [
        f"# The harness for {spec.name}",
        f"Candidate {decision.challenger.name} won on held-out tasks: {decision.ruling.reason}.",
        "## Evidence",
        "\n".join(f"- {label}: {squeeze(fact)}" for label, fact in facts.items() if fact),
        "\n".join(f"| {' | '.join(row)} |" for row in table),
        "Figures are means for a task. Cost is an estimate of the input under prefix caching, in tokens.",
    ]
    return mask("\n\n".join(parts))


def _cells(old: float | None, new: float | None, form: str) -> list[str]:
    difference = "" if old is None or new is None else format(new - old, f"+{form}")
    return [*("" if value is None else format(value, form) for value in (old, new)), difference]


def _interval(difference: Difference, form: str) -> str:
    return "" if difference.low is None else f"{difference.low:+{form}} to {difference.high:+{form}}"


ACCOUNT_ROOM = 10_000  # bytes of an entry for its evidence, which takes about a tenth of that


class Receipt(NamedTuple):
    ref: str
    policy: str  # the shortest name that loads it
    batch: str | None


def require_keepable(store: Store, spec: Spec, harness: Harness) -> None:
    """Asked before the held-out tasks are spent. A masked harness would not be the one that was tried."""
    for text in (harness.code, harness.prompts.ledger, harness.prompts.recall):
        if (masked := mask(text)) != text:
            line = next(new for old, new in zip(text.split("\n"), masked.split("\n"), strict=False) if old != new)
            raise ClewError(f"the candidate seems to hold a secret, in {line.strip()!r:.120}; take it out or reword it")
    if len(write_entry(harness, "").encode()) + ACCOUNT_ROOM > SIZE_LIMIT:
        raise ClewError(f"the candidate is too large for an entry, which may have {SIZE_LIMIT:,} bytes; shorten it")
    _place(store, spec)


def keep_winner(store: Store, spec: Spec, decision: PromotionDecision) -> Receipt:
    """The caller has shown its code to the user, who trusts it by this step."""
    harness, author = decision.challenger.harness, person()
    with closing(Library(store)) as library, library.drafting(author) as draft:
        place, earlier = _place(store, spec), find_promoted(store, spec.name)
        if (earlier.harness if earlier else spec.candidates.start) != decision.incumbent.harness:
            raise ClewError(f"{place.ref} changed during the trials, so nothing was written; run it again")
        id = draft.entry(place.ref).id if earlier else new_id()
        document = write_entry(harness, account(decision, spec, store.settings.encoder))
        draft.save(place, document.with_fields({"author": author.name, "created": utc_iso(draft.now), "id": id}))
        trust.grant(harness.code)
        result = Result("promote", place.ref, "updated" if earlier else "added")
        batch = library.journal.commit(
            draft, [f"promote candidate {decision.challenger.name} of {spec.name}"], [result]
        )
    return Receipt(place.ref, spec.name if names_harness(spec.name) else place.ref, batch)


def _place(store: Store, spec: Spec) -> Place:
    if earlier := find_promoted(store, spec.name):
        return earlier.place
    ref = f"{FOLDER}/{spec.name}.md"
    if any(Tree(store).read(Place(ref, private)) is not None for private in (False, True)):
        raise ClewError(f"{ref} exists and is not a harness; move it, so that one can be promoted there")
    return Place(ref, False)
