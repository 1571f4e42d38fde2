"""`clew spec`, `optimize` and `coach`."""

import math
import shlex
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter, validators
from rich.console import Console
from rich.progress import track

from clew.errors import ClewError
from clew.store.store import find_store
from clew.ui.cli import COMMANDS
from clew.ui.cli.arguments import Json, Positive, SpecName, Switch
from clew.ui.cli.compare import DEFAULT_OPTIONS, TrialOptions, plan_report
from clew.ui.cli.output import Report, Table, echo, print_report
from clew.words import counted
from clew.workshop import coach_examples, coach_training
from clew.workshop.candidates import finalist, frontier, standings, worth
from clew.workshop.optimize import HarnessSearch
from clew.workshop.proposers import choose_proposer
from clew.workshop.spec.check import SpecFinding, SpecReport, check_spec
from clew.workshop.spec.schema import Spec, load_spec, write_spec
from clew.workshop.trials.experiment import INTERRUPTED

_SCORES = {
    "valid": "valid replies",
    "valid_edits": "valid bank edits",
    "dropped": "reminders dropped",
    "spoke": "spoke",
    "precision": "precision",
    "recall": "recall",
    "named": "named the error",
}
NotNegative = Parameter(validator=validators.Number(gte=0))
spec = App(name="spec", help=COMMANDS["spec"][1])
coach = App(name="coach", help=COMMANDS["coach"][1])


@spec.command(sort_key=1)
def init(file: Path = Path("spec.toml"), /, *, shipped: Annotated[str, Parameter(name="--from")] = "") -> None:
    """Write a commented spec to fill in. No file is overwritten.

    Args:
        file: The file to write.
        shipped: Start from a built-in spec: `replay` or `long-horizon`.
    """
    write_spec(file, shipped)
    echo(f"Wrote {file}. {'Edit it' if shipped else 'Replace each TODO'}, then run: clew spec check {file}")


@spec.command(sort_key=2)
def check(spec: SpecName, /, *, json: Json = False) -> int:
    """Check a spec for gaps, overlap between its splits, and a faulty oracle. It exits with 1 if there are errors."""
    try:
        loaded = load_spec(spec)
    except ClewError as problem:
        if not json:
            raise
        print_report(SpecReport(spec, False, {}, [SpecFinding("error", "file", str(problem))], []), (), json)
        return 1
    report = check_spec(find_store(), loaded, afresh=True)
    print_report(report, _spec_report(report, loaded), json)
    return int(not report.valid)


def optimize(
    spec: SpecName,
    /,
    *,
    proposer: str | None = None,
    candidates: Annotated[int | None, NotNegative] = None,
    seconds: Annotated[float, Parameter(validator=validators.Number(gt=0, lte=86_400))] = 1200,
    options: TrialOptions = DEFAULT_OPTIONS,
    plan: Switch = False,
    json: Json = False,
) -> int:
    """Search for a harness that scores better on a spec's search split. Run it again to continue.

    A candidate's code runs with resource limits and without your keys, but not in a security sandbox.

    Args:
        proposer: What proposes candidates: `settings`, which needs no model; `model`, the one in $CLEW_LLM; or a
            command, such as a coding agent. By default `model` if there is one, and otherwise `settings`.
        candidates: Continue until the search has this many beside the start. By default, as its budget allows.
        seconds: How long a model or a command may take to propose one.
        plan: Run nothing; estimate the cost.
    """
    experiment = options.experiment(spec)
    search, loaded = HarnessSearch(experiment, candidates), experiment.spec
    name, propose = choose_proposer(proposer, experiment.store, loaded, seconds)
    if plan:
        forecast, free = search.forecast(), f"The proposer, {name}, takes no time and costs nothing."
        lines = [f"{counted(forecast.tasks, 'task')} for each candidate. At most:"]
        hint = "\nFor a measured plan, first score the start alone with --candidates 0. Its trials are reused."
        figures = plan_report(forecast, options.parallel, "the start", free)
        print_report(forecast, [*lines, *figures, *([] if forecast.reused else [hint])], json)
        return 0
    echo(f"Searching on {counted(len(search.tasks), 'task')}, with {name} as proposer.", stderr=True)
    for one in search.run(propose):
        problem = one.scores and one.scores.status != "scored" and f"{one.scores.status}: {one.scores.problem}"
        echo(f"{one.name}: {problem or f'quality {one.quality:.1%}, cost {one.cost:,.0f}'}", stderr=True)
    done, chosen = search.done, finalist(search.done, loaded)
    rows = [row | {"folder": str(one.folder)} for row, one in zip(standings(done, loaded), done, strict=True)]
    data = {"spec": loaded.name, "tasks": len(search.tasks), "candidates": rows, "finalist": chosen and chosen.name}
    given = [("--model", options.model), ("--upstream", options.upstream), *(("--set", s) for s in options.set or ())]
    promote = shlex.join(["clew", "promote", spec, *(word for key, value in given if value for word in (key, value))])
    ending = {"spent": experiment.spent(), "stopped": search.stopped}
    print_report(data | ending, _search_report(search, loaded, promote), json)
    return 130 if search.stopped == INTERRUPTED else 0


@coach.command(sort_key=1)
def export(folder: Path, /, *, labels: coach_examples.Labels = "hindsight", json: Json = False) -> None:
    """Write the store's runs as chat examples for training a coach, split by run.

    Args:
        folder: The folder for train.jsonl and test.jsonl.
        labels: Label by what happened next in each run, or by the decisions that a model made as its coach.
    """
    tallies, lines = coach_examples.export(find_store(), folder, labels), []
    for tally in tallies:
        phases = (f"{count:,} {phase} ({tally.silent[phase]:,} silent)" for phase, count in tally.examples.items())
        lines.append(f"{tally.file}: {' and '.join(phases)}, from {counted(tally.runs, 'run')}")
    print_report(tallies, lines, json)


@coach.command(sort_key=2)
def train(
    data: Path,
    folder: Path,
    /,
    *,
    base: str = coach_training.BASE,
    epochs: Annotated[float, Positive] = 1,
    batch: Annotated[int, Positive] = 4,
    minutes: Annotated[float | None, Positive] = None,
    json: Json = False,
) -> None:
    """Tune a LoRA adapter on exported examples, and save a merged model for Ollama or vLLM.

    Args:
        data: The folder that `export` wrote, or a file of examples.
        folder: The folder to save the model in.
        base: A chat model's name on the Hugging Face hub, or its folder.
        epochs: Passes over the examples.
        batch: Examples per update.
        minutes: Stop after this long, and save the model as it is.
    """
    with redirect_stdout(sys.stderr):  # the trainer prints its progress
        tuned = coach_training.tune(
            coach_examples.read_examples(data), base, folder, epochs, batch, minutes or math.inf
        )
    lines = [
        f"Trained on {counted(tuned.examples, 'example')} in {tuned.seconds:,} s; "
        f"the loss went from {tuned.first_loss} to {tuned.last_loss}.",
        f"Serve it with `ollama create coach -f {folder / 'Modelfile'}` or `vllm serve {folder}`.",
    ]
    print_report(tuned, lines, json)


@coach.command(name="eval", sort_key=3)
def evaluate(
    *names: Annotated[str, Parameter(name="COACH")],
    limit: Annotated[int | None, Positive] = None,
    edits: Annotated[int, NotNegative] = 20,
    every_run: Annotated[Switch, Parameter(name="--all")] = False,
    json: Json = False,
) -> None:
    """Score coaches on recorded runs, against what happened next.

    Args:
        names: `silent`, `cues`, `model` for the configured one, or a model's spec. By default, the first two.
        limit: Score only this many decision points, the same for every coach.
        edits: At this many of them, also ask a model to edit the coach's bank of notes.
        every_run: Use all runs, and not only the held-out ones.
    """
    store, hidden = find_store(), not sys.stderr.isatty()
    coaches = [coach_training.find_coach(store, name) for name in names or ("silent", "cues")]
    points = coach_training.sample_points(store, every_run=every_run, limit=limit)
    tracked = partial(track, points, "Asking", console=Console(stderr=True), disable=hidden, transient=True)
    scores = [coach_training.score_coach(store, one, tracked(), edits) for one in coaches]
    sizes = f"{counted(scores[0].due.of, 'decision point')} in {counted(scores[0].runs, 'run')}"
    rows = [[label, *(_share(getattr(score, field)) for score in scores)] for field, label in _SCORES.items()]
    table = Table(["", *(score.coach.rpartition("#")[2] for score in scores)], rows)
    print_report(scores, [f"{sizes}. A reminder was due at {_share(scores[0].due)}. Intervals are 95%.\n", table], json)


def _share(share: coach_training.Share) -> str:
    return f"{share.count}/{share.of} ({share.low:.2f}-{share.high:.2f})" if share.of else "-"


def _spec_report(report: SpecReport, spec: Spec) -> Report:
    for split, size in report.splits.items():
        yield f"{split}: {counted(size['tasks'], 'task')} from {counted(size['sources'], 'source')}"
    yield from (f"{found.level}: {found.key}: {found.message}" for found in (*report.errors, *report.warnings))
    tally = f"{counted(len(report.errors), 'error')}, {counted(len(report.warnings), 'warning')}"
    yield f"{report.spec} is {'valid' if report.valid else 'not valid'}: {tally}."
    if not report.valid and report.splits and check_spec(find_store(), spec, searching=False).valid:
        yield "`clew compare` can run it as it is. The errors stop a search and a promotion."


def _search_report(search: HarnessSearch, spec: Spec, promote: str) -> Report:
    chosen = finalist(done := search.done, spec)
    if done:
        start = done[0]
        roles = {chosen and chosen.name: "finalist", start.name: "start"}
        rows = [
            (c.name, f"{c.quality:.1%}", round(c.cost), f"{100 * worth(c, start, spec):+.1f}", roles.get(c.name, ""))
            for c in [start, *(one for one in frontier(done, start.basis) if one is not start)]
        ]
        yield f"\nThe start, and the frontier of {counted(len(done) - 1, 'candidate')}:\n"
        yield Table(("candidate", "quality", "cost", "worth", ""), rows)
        price = f"{100 * spec.candidates.doubling_gain:g}"
        yield f"\nWorth is the points of quality gained, less {price} for each doubling of the cost."
    yield f"\nSource, scores and raw traces: {search.folder}"
    if search.stopped:
        yield f"The search stopped early: {search.stopped}. No scored trial is run twice on resuming."
    if chosen:
        yield f"The finalist is {chosen.name}. Its score here is optimistic, so test it on the held-out tasks:"
        yield f"\n  {promote}"
    elif done:
        yield "No candidate is worth more than the start, so there is no finalist."
