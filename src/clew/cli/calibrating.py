"""`clew calibrate`."""

from typing import Annotated

from clew.cli.calibration_report import print_calibration
from clew.cli.options import Flag, Html, Json, Positive
from clew.cli.output import print_json
from clew.cli.plan_report import print_plan
from clew.cli.workshop import Changes, Model, Parallel, SpecName, Upstream, progress, spec_from, write_html
from clew.errors import ClewError
from clew.lessons.calibrations import path_of, read_calibrations
from clew.lessons.dose import DOSES
from clew.trace.store import find_store
from clew.words import counted
from clew.workshop import planning
from clew.workshop.budgeting import Purse
from clew.workshop.calibrating import calibrating
from clew.workshop.calibrating.choosing import MARGIN
from clew.workshop.calibrating.origins import Sifted
from clew.workshop.calibrating.rounds import rounds_of
from clew.workshop.checking import require_valid
from clew.workshop.held_out import count_use
from clew.workshop.running import INTERRUPTED, stored
from clew.workshop.sampling import sample
from clew.workshop.spec import Split


def calibrate(
    spec: SpecName,
    /,
    *,
    model: Model = None,
    margin: float = MARGIN,
    repeats: Annotated[int, Positive] = 4,
    limit: Annotated[int | None, Positive] = None,
    split: Split = "search",
    parallel: Parallel = 1,
    plan: Flag = False,
    upstream: Upstream = None,
    changes: Changes = None,
    html: Html = None,
    json: Json = False,
) -> int:
    """Measure which dose of lessons a model should get.

    Args:
        margin: The success that a cheaper dose may lose against the best. 0.05 is five points.
        repeats: How often each dose tries each task, at most. It stops sooner if the trials tell.
        limit: Only this many tasks, drawn at random. A larger limit reuses their trials.
        split: The tasks to use. Each use of the held-out ones is counted.
        plan: Run nothing, and say what it would cost at most and what it could detect.
    """
    if not 0 < margin < 1:
        raise ClewError(f"--margin {margin:g} must lie between 0 and 1; five points are 0.05")
    store, loaded = find_store(), spec_from(spec, model, upstream, changes)
    if not loaded.agent.model:
        raise ClewError(f"a dose is measured for a model, and {loaded.name} names none; give --model")
    require_valid(store, loaded, searching=False)
    read_calibrations(store)  # so that a broken file is found before the trials are paid for
    lessons, sifted = calibrating.lessons_and_tasks(store, loaded, split)
    tasks = sample(sifted.tasks, loaded.seed, limit=limit)
    rounds = rounds_of(store, loaded, split, tasks, lessons, repeats)
    jobs = [job for each in rounds for job in each]
    if plan:
        sitting = stored(jobs, Purse(loaded))
        made = planning.plan(jobs, sitting, sitting.of(jobs), DOSES, parallel)
        print_json(made) if json else _print_plan(made, parallel, sifted)
        return 0
    tally = count_use(store, "calibrate", loaded.agent.model, jobs) if split == "held-out" else None
    report = calibrating.calibrate(store, split, rounds, lessons, sifted, margin, parallel, progress)
    print_json(report) if json else print_calibration(report, path_of(store), tally)
    write_html(html, "calibration", report)
    return 130 if report.trials.stopped == INTERRUPTED else 0


def _print_plan(plan: planning.Plan, parallel: int, sifted: Sifted) -> None:
    print_plan(plan, DOSES, parallel)
    left_out = counted(len(sifted.left_out), "task")
    print(f"\nThat is for every round, and it may stop sooner. Left out: {left_out} that the lessons came from.")
