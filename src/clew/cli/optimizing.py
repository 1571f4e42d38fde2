"""`clew optimize`."""

import shlex
import sys
from collections.abc import Sequence
from typing import Annotated

from cyclopts import Parameter, validators

from clew.cli.options import Flag, Json
from clew.cli.output import console, print_json, printable, table
from clew.cli.plan_report import print_search_plan
from clew.cli.workshop import Changes, Model, Parallel, SpecName, Upstream, progress, spec_from
from clew.errors import ClewError
from clew.llm.model import load_llm
from clew.trace.store import Store, find_store
from clew.words import counted
from clew.workshop.candidates import Candidate, candidates_folder, choose, frontier, standing, worth
from clew.workshop.running import INTERRUPTED
from clew.workshop.search.by_command import by_command
from clew.workshop.search.by_model import by_model
from clew.workshop.search.by_settings import by_settings
from clew.workshop.search.forecast import forecast
from clew.workshop.search.proposal import Proposer
from clew.workshop.search.searching import Search
from clew.workshop.spec import Spec

MOST_CANDIDATES = 10_000  # each proposer is given a copy of all the earlier ones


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
    store, loaded = find_store(), spec_from(spec, model, upstream, changes)
    count = loaded.budget.candidates if candidates is None else candidates
    if count > MOST_CANDIDATES:
        raise ClewError(f"a search may have {MOST_CANDIDATES:,} candidates at most")
    if count > (most := loaded.budget.candidates):
        raise ClewError(f"the budget is {counted(most, 'candidate')}; raise it with --set budget.candidates={count}")
    search = Search(store, loaded, parallel, progress)
    name, propose = _proposer(proposer, store, loaded, seconds)
    if plan:
        made = forecast(search, loaded, count, parallel)
        print_json(made) if json else print_search_plan(made, name, parallel)
        return 0
    print(printable(f"Searching on {counted(len(search.tasks), 'task')}, with {name} as proposer."), file=sys.stderr)
    done = []
    for candidate in search.run(propose, count):
        done.append(candidate)
        print(printable(f"{candidate.name}: {_outcome(candidate)}"), file=sys.stderr)
    chosen = choose(done, loaded)
    if json:
        rows = [standing(one, done, loaded) | {"folder": one.folder} for one in done]
        ending = {"finalist": chosen and chosen.name, "spent": search.purse.used, "stopped": search.stopped}
        print_json({"spec": loaded.name, "tasks": len(search.tasks), "candidates": rows, **ending})
    else:
        _print_frontier(done, loaded)
        print(printable(f"\nSource, scores and raw traces: {candidates_folder(store, loaded)}"))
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


def _proposer(choice: str | None, store: Store, spec: Spec, seconds: float) -> tuple[str, Proposer]:
    llm = load_llm(store) if choice in (None, "model") else None
    if llm:
        return llm.name, by_model(llm, spec, seconds)
    if choice == "model":
        raise ClewError("no language model is configured; set $CLEW_LLM, or give --proposer settings")
    if choice is None or choice == "settings":
        return "optuna", by_settings(spec)
    return "a command", by_command(choice, spec, seconds)


def _outcome(candidate: Candidate) -> str:
    if (scores := candidate.scores) and scores.status != "scored":
        return f"{scores.status}: {scores.problem}"
    return f"quality {candidate.quality:.1%}, cost {candidate.cost:,.0f}"


def _print_frontier(done: Sequence[Candidate], spec: Spec) -> None:
    if not done:
        return
    start, best, chosen = done[0], frontier(done, spec), choose(done, spec)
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
