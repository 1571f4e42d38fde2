"""`clew coach`: export, train and eval."""

import math
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter, validators
from rich.console import Console
from rich.progress import track

from clew.cli.options import Json, Positive
from clew.cli.output import console, print_json, printable, table
from clew.coach.coaching import coach_llm
from clew.errors import ClewError
from clew.llm.model import Llm, load_llm
from clew.trace.store import Store, find_store
from clew.training import coaches, examples, scoring, tuning
from clew.words import counted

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
            answers = coaches.by_cues(store, chosen) if name == "cues" else [scoring.Answer()] * len(chosen)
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
