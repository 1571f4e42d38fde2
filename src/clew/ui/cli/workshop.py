"""`clew spec`, `optimize` and `coach`."""

import math
import shlex
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter, validators
from rich.console import Console
from rich.progress import track

from clew.coach.coaches import coach_llm
from clew.errors import ClewError
from clew.models.llm import Llm, load_llm
from clew.store.store import Store, find_store
from clew.ui.cli.arguments import Flag, Json, Positive
from clew.ui.cli.compare import Changes, Model, Parallel, SpecName, Upstream, experiment_from, print_search_plan
from clew.ui.cli.output import console, print_json, printable, table
from clew.words import counted
from clew.workshop.search.candidates import Candidate, finalist, frontier, standings, worth
from clew.workshop.search.optimize import HarnessSearch
from clew.workshop.search.proposers import choose_proposer
from clew.workshop.spec.check import SpecFinding, SpecReport, check_spec
from clew.workshop.spec.schema import Spec, load_spec, write_spec
from clew.workshop.training import examples, scoring, tuning
from clew.workshop.training import scoring as coaches
from clew.workshop.trials.experiment import INTERRUPTED

spec = App(name="spec", help="Write a domain spec to fill in, or check one.")


@spec.command(sort_key=1)
def init(file: Path = Path("spec.toml"), /, *, shipped: Annotated[str, Parameter(name="--from")] = "") -> None:
    """Write a commented spec to fill in. No file is overwritten.

    Args:
        file: Where it goes.
        shipped: Start from a spec that comes with Clew: `replay` or `long-horizon`.
    """
    write_spec(file, shipped)
    print(printable(f"Wrote {file}. {'Edit it' if shipped else 'Replace each TODO'}, then run: clew spec check {file}"))


@spec.command(sort_key=2)
def check(spec: str, /, *, json: Json = False) -> int:
    """Find gaps, overlap between the splits, and faults of the oracle. The status is 1 if there are errors.

    Args:
        spec: A file, or the name of a spec that comes with Clew.
    """
    try:
        loaded = load_spec(spec)
    except ClewError as problem:
        if not json:
            raise
        report = SpecReport(spec, False, {}, [SpecFinding("error", "file", str(problem))], [])
    else:
        report = check_spec(find_store(), loaded, afresh=True)
    if json:
        print_json(report)
    else:
        print(printable("\n".join(_lines(report))))
        if not report.valid and report.splits and check_spec(find_store(), loaded, searching=False).valid:
            print("`clew compare` can run it as it is. The errors stop a search and a promotion.")
    return int(not report.valid)


def _lines(report: SpecReport) -> list[str]:
    splits = [
        f"{split}: {counted(size['tasks'], 'task')} from {counted(size['sources'], 'source')}"
        for split, size in report.splits.items()
    ]
    findings = [f"{found.level}: {found.key}: {found.message}" for found in (*report.errors, *report.warnings)]
    tally = f"{counted(len(report.errors), 'error')}, {counted(len(report.warnings), 'warning')}"
    return [*splits, *findings, f"{report.spec} is {'valid' if report.valid else 'not valid'}: {tally}."]


def optimize(
    spec: SpecName,
    /,
    *,
    proposer: str | None = None,
    candidates: Annotated[int | None, Parameter(validator=validators.Number(gte=0))] = None,
    seconds: Annotated[float, Parameter(validator=validators.Number(gt=0, lte=86_400))] = 1200,
    parallel: Parallel = 1,
    plan: Flag = False,
    model: Model = None,
    upstream: Upstream = None,
    changes: Changes = None,
    json: Json = False,
) -> int:
    """Search for a better harness on a spec's search split. Run it again to go on.

    A candidate's code runs with limits and without your keys, but in no security sandbox.

    Args:
        proposer: `settings`, a search with no model; `model`, the one in $CLEW_LLM; or a command, such as a coding
            agent. By default `model` if there is one, and otherwise `settings`.
        candidates: Go on until the search has this many beside the start. By default, as its budget allows.
        seconds: How long a model or a command may take to propose one.
        plan: Run nothing, and say what it would cost.
    """
    experiment = experiment_from(spec, model, upstream, changes, parallel)
    search, loaded = HarnessSearch(experiment, candidates), experiment.spec
    name, propose = choose_proposer(proposer, experiment.store, loaded, seconds)
    if plan:
        made = search.forecast()
        print_json(made) if json else print_search_plan(made, name, parallel)
        return 0
    print(printable(f"Searching on {counted(len(search.tasks), 'task')}, with {name} as proposer."), file=sys.stderr)
    for candidate in search.run(propose):
        print(printable(f"{candidate.name}: {_outcome(candidate)}"), file=sys.stderr)
    done, chosen = search.done, finalist(search.done, loaded)
    if json:
        rows = [row | {"folder": str(one.folder)} for row, one in zip(standings(done, loaded), done, strict=True)]
        ending = {"finalist": chosen and chosen.name, "spent": experiment.spent(), "stopped": search.stopped}
        print_json({"spec": loaded.name, "tasks": len(search.tasks), "candidates": rows, **ending})
    else:
        _print_frontier(done, loaded)
        print(printable(f"\nSource, scores and raw traces: {search.folder}"))
        if search.stopped:
            print(printable(f"The search stopped early: {search.stopped}. No scored trial is run twice on resuming."))
        if chosen:
            given = [("--model", model), ("--upstream", upstream), *(("--set", change) for change in changes or ())]
            options = [word for option, value in given if value for word in (option, value)]
            print(f"The finalist is {chosen.name}. It was chosen on these tasks, so they flatter it. Try it on others:")
            print(printable(f"\n  {shlex.join(['clew', 'promote', spec, *options])}"))
        elif done:
            print("No candidate is worth more than the start, so there is no finalist.")
    return 130 if search.stopped == INTERRUPTED else 0


def _outcome(candidate: Candidate) -> str:
    if (scores := candidate.scores) and scores.status != "scored":
        return f"{scores.status}: {scores.problem}"
    return f"quality {candidate.quality:.1%}, cost {candidate.cost:,.0f}"


def _print_frontier(done: Sequence[Candidate], spec: Spec) -> None:
    if not done:
        return
    start, best, chosen = done[0], frontier(done, done[0].basis), finalist(done, spec)
    rows = [
        [
            one.name,
            f"{one.quality:.1%}",
            f"{one.cost:,.0f}",
            f"{100 * worth(one, start, spec):+.1f}",
            "start" if one is start else "finalist" if one is chosen else "",
        ]
        for one in [start, *(one for one in best if one is not start)]
    ]
    print(f"\nThe start, and the frontier of {counted(len(done) - 1, 'candidate')}:\n")
    figures = ("quality", "cost", "worth")
    console().print(table(rows, "candidate", *figures, "", right=figures))
    price = f"{100 * spec.candidates.doubling_gain:g}"
    print(f"\nWorth is the points of quality gained, less {price} for each doubling of the cost.")


_FIGURES = {
    "valid": "valid replies",
    "valid_edits": "valid bank edits",
    "dropped": "reminders dropped",
    "spoke": "spoke",
    "precision": "precision",
    "recall": "recall",
    "named": "named the error",
}
coach = App(name="coach", help="Make examples for a small coach, train it, and score any coach.")


@coach.command(sort_key=1)
def export(folder: Path, /, *, labels: examples.Labels = "hindsight", json: Json = False) -> None:
    """Write the store's runs as chat examples for both of the coach's phases, split by run.

    Args:
        folder: Where train.jsonl and test.jsonl go.
        labels: What went on to happen in each run, or the decisions that a model made as its coach.
    """
    tallies = examples.export(find_store(), folder, labels)
    if json:
        print_json(tallies)
        return
    for tally in tallies:
        phases = (f"{count:,} {phase} ({tally.silent[phase]:,} silent)" for phase, count in tally.examples.items())
        print(printable(f"{tally.file}: {' and '.join(phases)}, from {counted(tally.runs, 'run')}"))


@coach.command(sort_key=2)
def train(
    data: Path,
    folder: Path,
    /,
    *,
    base: str = tuning.BASE,
    epochs: Annotated[float, Positive] = 1,
    batch: Annotated[int, Positive] = 4,
    minutes: Annotated[float | None, Positive] = None,
    json: Json = False,
) -> None:
    """Tune a LoRA adapter on exported examples, and save a merged model for Ollama or vLLM.

    Args:
        data: The folder that `export` wrote, or a file of examples.
        folder: Where the model goes.
        base: A chat model's name on the Hugging Face hub, or its folder.
        epochs: Passes over the examples.
        batch: Examples to an update.
        minutes: Stop after this long, and save what was learnt.
    """
    with redirect_stdout(sys.stderr):  # the trainer prints its progress
        tuned = tuning.tune(examples.read_examples(data), base, folder, epochs, batch, minutes or math.inf)
    if json:
        print_json(tuned)
        return
    print(
        f"Learnt from {counted(tuned.examples, 'example')} in {tuned.seconds:,} s; "
        f"the loss went from {tuned.first_loss} to {tuned.last_loss}."
    )
    print(printable(f"Serve it with `ollama create coach -f {folder / 'Modelfile'}` or `vllm serve {folder}`."))


@coach.command(name="eval", sort_key=3)
def evaluate(
    *names: Annotated[str, Parameter(name="COACH")],
    limit: Annotated[int | None, Positive] = None,
    edits: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 20,
    every_run: Annotated[bool, Parameter(name="--all", negative="")] = False,
    json: Json = False,
) -> None:
    """Score coaches on recorded runs, against what went on to happen.

    Args:
        names: `silent`, `cues`, `model` for the one that is set, or a model's spec. By default, the first two.
        limit: Score only this many decision points, the same for every coach.
        edits: At this many of them, a model is also asked to edit the bank.
        every_run: Use all runs, and not only the held-out ones.
    """
    store, names = find_store(), names or ("silent", "cues")
    models = {name: _model(store, name) for name in names if name not in ("silent", "cues")}
    chosen, scores = scoring.sample(store, every_run=every_run, limit=limit), []
    for name in names:
        if llm := models.get(name):
            replies, hidden = coaches.by_model(llm, chosen, edits), not sys.stderr.isatty()
            answers = list(track(replies, "Asking", len(chosen), console=Console(stderr=True), disable=hidden))
        else:
            answers = coaches.by_cues(store, chosen) if name == "cues" else [scoring.CoachAnswer()] * len(chosen)
        scores.append(scoring.score(llm.name if llm else name, chosen, answers))
    if json:
        print_json(scores)
        return
    print(f"{counted(len(chosen), 'decision point')} in {counted(scores[0].runs, 'run')}.", end=" ")
    print(f"A reminder was due at {_shown(scores[0].due)}. Intervals are 95%.\n")
    rows = [[label, *(_shown(getattr(score, field)) for score in scores)] for field, label in _FIGURES.items()]
    console().print(table(rows, "", *(score.coach.rpartition("#")[2] for score in scores)))


def _model(store: Store, name: str) -> Llm:
    if name != "model" and ":" not in name:
        raise ClewError(f"there is no coach {name!r}; use silent, cues, model, or a spec such as URL#MODEL")
    return (name != "model" and load_llm(store, name)) or coach_llm(store, lambda: load_llm(store))


def _shown(share: scoring.Share) -> str:
    return f"{share.count}/{share.of} ({share.low:.2f}-{share.high:.2f})" if share.of else "-"
