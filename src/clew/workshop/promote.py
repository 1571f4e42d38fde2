"""`clew promote`: try a search's finalist against the incumbent on the held-out tasks, and keep it if it wins.

Nothing is written where a proposer reads.
"""

import platform
from importlib.metadata import version
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from clew.errors import ClewError
from clew.library.entry import SIZE_LIMIT
from clew.library.harness import Harness, grant
from clew.library.operations import Result, person
from clew.library.promoted_harnesses import FOLDER, find_promoted, require_trusted, write_entry
from clew.library.tree import Place, Tree
from clew.memory import Memory
from clew.store.refs import new_id
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.times import utc_iso
from clew.window.policy import names_harness
from clew.words import squeeze
from clew.workshop.candidates import candidates_folder, finalist, read_candidates, require_made_here, starting_point
from clew.workshop.spec.check import require_valid
from clew.workshop.spec.schema import Spec
from clew.workshop.statistics import ArmDifference, ArmSummary, Comparison, compare_results
from clew.workshop.trials.experiment import Experiment
from clew.workshop.trials.trial import Arm, HeldOutUses, ShownTasks

INCUMBENT, CHALLENGER = "incumbent", "challenger"  # the arms
SAVING = 0.05  # of the incumbent's cost; the cost is an estimate, and a smaller saving is within its error
EVIDENCE_ROOM = 10_000  # bytes of an entry for its evidence, which takes about a tenth of that
HEADERS = "measure", "split", "incumbent", "candidate", "difference", "95% interval"
_FORMS = {"success": ".1%", "cost": ",.0f", "tokens": ",.0f", "dollars": ".5f"}


class Ruling(Struct, frozen=True):
    ground: Literal["better", "cheaper", "incomplete", "failed", "worse", "unproven", "incumbent"]
    reason: str

    @property
    def wins(self) -> bool:
        return self.ground in ("better", "cheaper")


class Contestant(Struct, frozen=True):
    name: str
    harness: Harness
    search_success: float | None = None  # None if the search has not scored it on the challenger's tasks
    search_cost: float | None = None


class PromotionDecision(Struct, frozen=True):
    """It holds sums alone, and nothing of any one held-out task."""

    spec: str
    ruling: Ruling
    incumbent: Contestant
    challenger: Contestant
    search_tasks: int
    held_out: Comparison | None = None
    uses: HeldOutUses | None = None

    def figures(self) -> list[list[str]]:
        """Return rows under HEADERS: each measure on the search split next to the held-out one."""
        if self.held_out is None:
            return []
        old, new, rows = self.held_out.arm(INCUMBENT), self.held_out.arm(CHALLENGER), []
        for measure, form in _FORMS.items():
            if difference := new.differences.get(measure):
                if measure in ("success", "cost"):
                    searched = (getattr(side, f"search_{measure}") for side in (self.incumbent, self.challenger))
                    rows.append([measure, "search", *_cells(form, *searched), ""])
                ends = "" if difference.low is None else f"{difference.low:+{form}} to {difference.high:+{form}}"
                rows.append([measure, "held-out", *_cells(form, getattr(old, measure), getattr(new, measure)), ends])
        return rows

    @property
    def gain(self) -> ArmDifference | None:
        return self.held_out.arm(CHALLENGER).differences["success"] if self.held_out else None

    @property
    def extent(self) -> str:
        held_out = f"{self.gain.tasks:,} held out, from {self.gain.sources:,} sources" if self.gain else ""
        return f"{self.search_tasks:,} in the search; {held_out}"

    @property
    def looks_overfitted(self) -> bool:
        """Return whether the search's gain is more than the held-out interval allows."""
        old, new = self.incumbent.search_success, self.challenger.search_success
        high = self.gain.high if self.gain else None
        return old is not None and new is not None and high is not None and new - old > max(high, 0)


class PromotionReceipt(NamedTuple):
    ref: str
    policy: str  # the shortest name that loads it
    batch: str | None


def decide_promotion(experiment: Experiment, name: str | None = None) -> PromotionDecision:
    """Try the named candidate, or else the finalist. A use is counted only once nothing else stands in the way."""
    store, spec, experiment.split = experiment.store, experiment.spec, "held-out"
    incumbent, challenger, searched = _contestants(store, spec, name)
    _require_keepable(store, spec, challenger.harness)

    def decision(ruling: Ruling, compared: Comparison | None = None) -> PromotionDecision:
        return PromotionDecision(spec.name, ruling, incumbent, challenger, searched, compared, experiment.uses)

    if challenger.harness == incumbent.harness:
        return decision(Ruling("incumbent", f"it is the same as the incumbent, {incumbent.name}"))
    require_valid(store, spec, searching=True)
    ShownTasks(candidates_folder(store, spec)).require_unseen(spec, tasks := experiment.tasks())
    jobs = experiment.schedule(tasks, [Arm(INCUMBENT, incumbent.harness), Arm(CHALLENGER, challenger.harness)])
    if spec.budget.trials and len(jobs) > spec.budget.trials:
        raise ClewError(f"promoting takes {len(jobs):,} trials and the budget is {spec.budget.trials:,}; raise it")
    experiment.count_use("promote", f"{challenger.name} against {incumbent.name}", jobs)
    results = [result for result in experiment.run(jobs, "Held-out trials") if result.score is not None]
    if len(results) < len(jobs):  # and no figures, or one could stop at a lucky moment and look
        why = experiment.stopped or "some could not be scored"
        reason = f"only {len(results)} of {len(jobs)} trials are done, as {why}; the same command resumes them"
        return decision(Ruling("incomplete", reason))
    compared = structs.replace(compare_results(results, INCUMBENT, spec), kinds={})
    return decision(rule_on(compared.arm(CHALLENGER), compared.arm(INCUMBENT), spec.candidates.margin), compared)


def rule_on(challenger: ArmSummary, incumbent: ArmSummary, margin: float) -> Ruling:
    """Decide a complete comparison by the ends of the 95% intervals, and never by a mean alone."""
    if failed := challenger.failures.get("candidate failed"):
        return Ruling("failed", f"its code failed in {failed} of {challenger.trials} trials")
    success = challenger.differences["success"]
    if success.low is None or success.high is None:
        return Ruling("unproven", "the held-out tasks all have one source, which gives no interval")
    measure = "dollars" if "dollars" in challenger.differences else "cost"
    extra, whole = challenger.differences.get(measure), getattr(incumbent, measure)
    saving = -extra.high / whole if extra and extra.high is not None and whole else 0.0
    low, high, allowed = (f"{abs(100 * share):.1f} points" for share in (success.low, success.high, margin))
    if success.low > 0:
        return Ruling("better", f"it is better, by {low} or more")
    if saving >= SAVING and success.low >= -margin:
        return Ruling("cheaper", f"it is cheaper, by {saving:.0%} or more, and worse by {low} at most")
    if success.high < 0:
        return Ruling("worse", f"it is worse, by {high} or more")
    if saving >= SAVING:
        return Ruling("unproven", f"it is cheaper, but may be worse by {low}, and the margin is {allowed}")
    ends = f"from {low} worse to {high} better"
    return Ruling("unproven", f"it is not clearly cheaper, and on these tasks may be anything {ends}")


def keep_winner(store: Store, spec: Spec, decision: PromotionDecision) -> PromotionReceipt:
    """Write the winner to the library as one batch. The caller has shown its code to the user, who so trusts it."""
    harness, author = decision.challenger.harness, person()
    with Memory(store.home) as memory, memory.library.drafting(author) as draft:
        place, earlier = _place(store, spec), find_promoted(store, spec.name)
        if (earlier.harness if earlier else spec.candidates.start) != decision.incumbent.harness:
            raise ClewError(f"{place.ref} changed during the trials, so nothing was written; run it again")
        id = draft.entry(place.ref).id if earlier else new_id()
        document = write_entry(harness, _evidence(decision, spec, store.settings.encoder))
        draft.save(place, document.with_fields({"author": author.name, "created": utc_iso(draft.now), "id": id}))
        grant(harness.code)
        result = Result("promote", place.ref, "updated" if earlier else "added")
        summary = f"promote candidate {decision.challenger.name} of {spec.name}"
        batch = memory.library.journal.commit(draft, [summary], [result])
    return PromotionReceipt(place.ref, spec.name if names_harness(spec.name) else place.ref, batch)


def _contestants(store: Store, spec: Spec, name: str | None) -> tuple[Contestant, Contestant, int]:
    """Return the incumbent, the challenger, and the number of tasks in the search. No candidate's code runs."""
    candidates = read_candidates(candidates_folder(store, spec))
    if name is None:
        if starting_point(candidates, spec) is None:
            raise ClewError(f"{spec.name} has not been searched from this starting point; run `clew optimize` first")
        if (chosen := finalist(candidates, spec)) is None:
            raise ClewError(f"no candidate of {spec.name} does better than the start; `clew optimize` can try more")
    elif (chosen := next((one for one in candidates if name and one.name == name.zfill(3)), None)) is None:
        known = f"it has {candidates[0].name} to {candidates[-1].name}" if candidates else "run `clew optimize` first"
        raise ClewError(f"{spec.name} has no candidate {name!r:.80}; {known}")
    if not (chosen.harness and chosen.scores and chosen.basis):
        raise ClewError(f"candidate {chosen.name} has no score on the search split, so it cannot be promoted")
    require_made_here(chosen.harness, spec, chosen.folder)
    promoted = find_promoted(store, spec.name)
    title, harness = (promoted.place.ref, require_trusted(promoted)) if promoted else ("start", spec.candidates.start)
    same = ((one.quality, one.cost) for one in candidates if (one.harness, one.basis) == (harness, chosen.basis))
    challenger = Contestant(chosen.name, chosen.harness, chosen.quality, chosen.cost)
    return Contestant(title, harness, *next(same, ())), challenger, len(chosen.scores.tasks)


def _require_keepable(store: Store, spec: Spec, harness: Harness) -> None:
    """Raise if the harness could not be written as it is. A masked one would not be the one that was tried."""
    for text in (harness.code, harness.prompts.ledger, harness.prompts.recall):
        if (masked := mask(text)) != text:
            line = next(new for old, new in zip(text.split("\n"), masked.split("\n"), strict=False) if old != new)
            raise ClewError(f"the candidate seems to hold a secret, in {line.strip()!r:.120}; take it out or reword it")
    if len(write_entry(harness, "").encode()) + EVIDENCE_ROOM > SIZE_LIMIT:
        raise ClewError(f"the candidate is too large for an entry, which may have {SIZE_LIMIT:,} bytes; shorten it")
    _place(store, spec)


def _place(store: Store, spec: Spec) -> Place:
    if earlier := find_promoted(store, spec.name):
        return earlier.place
    ref = f"{FOLDER}/{spec.name}.md"
    if any(Tree(store).read(Place(ref, private)) is not None for private in (False, True)):
        raise ClewError(f"{ref} exists and is not a harness; move it, so that one can be promoted there")
    return Place(ref, False)


def _evidence(decision: PromotionDecision, spec: Spec, encoder: str) -> str:
    """Return the Markdown that opens a promoted harness's entry."""
    agent, uses = spec.agent, decision.uses
    facts = {
        "Spec": spec.name + (f". {spec.unit}" if spec.unit else ""),
        "Model": agent.model or "none named",
        "Window": f"{agent.window:,} tokens" if agent.window else "",
        "Incumbent": decision.incumbent.name if decision.incumbent.name == "start" else "the harness promoted before",
        "Tasks": decision.extent,
        "Uses of the held-out tasks": f"{uses.used} of {uses.allowed}, this one included" if uses else "",
        "Versions": f"Clew {version('clew-memory')}, Python {platform.python_version()}, encoder {encoder}",
    }
    parts = [
        f"# The harness for {spec.name}",
        f"Candidate {decision.challenger.name} won on held-out tasks: {decision.ruling.reason}.",
        "## Evidence",
        "\n".join(f"- {label}: {squeeze(fact)}" for label, fact in facts.items() if fact),
        "\n".join(f"| {' | '.join(row)} |" for row in [HEADERS, ["---"] * len(HEADERS), *decision.figures()]),
        "Figures are means for a task. Cost is an estimate of the input under prefix caching, in tokens.",
    ]
    return mask("\n\n".join(parts))


def _cells(form: str, old: float | None, new: float | None) -> list[str]:
    difference = "" if old is None or new is None else format(new - old, f"+{form}")
    return [*("" if value is None else format(value, form) for value in (old, new)), difference]
