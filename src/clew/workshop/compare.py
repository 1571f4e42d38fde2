"""`clew compare`: run paired trials of the arms that a user names."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec import structs

from clew.errors import ClewError
from clew.library.promoted_harnesses import find_promoted, require_trusted
from clew.store.store import Store
from clew.window.policy import BUILT_IN, load_policy, names_harness
from clew.workshop.candidates import HARNESS, candidates_folder, read_harness, require_made_here
from clew.workshop.spec.check import require_valid
from clew.workshop.spec.oracles import load_function
from clew.workshop.spec.schema import Spec
from clew.workshop.spec.tasks import sample_tasks
from clew.workshop.trials.experiment import ComparisonReport, Experiment
from clew.workshop.trials.forecast import Forecast
from clew.workshop.trials.isolation import CODE
from clew.workshop.trials.trial import ORACLE, Arm, save_file, stored_reports

NO_MEMORY = "none"


class ArmComparison:
    """The trials of one comparison. Making it checks everything, and spends nothing on an agent."""

    def __init__(
        self,
        experiment: Experiment,
        names: Sequence[str],
        baseline: str | None = None,
        kinds: Collection[str] = (),
        limit: int | None = None,
        repeats: int = 1,
    ) -> None:
        if not names:
            raise ClewError("--arms names no arm; write it as --arms none,ranked")
        store, spec = experiment.store, experiment.spec
        self.names = list(dict.fromkeys([baseline or (NO_MEMORY if NO_MEMORY in names else names[0]), *names]))
        self._experiment, self._kinds, self._repeats = experiment, kinds, repeats
        self._arms = [find_arm(name, store, spec) for name in self.names]
        require_valid(store, spec, searching=False)
        self.jobs = experiment.schedule(sample_tasks(experiment.tasks(), spec.seed, kinds, limit), self._arms, repeats)

    def forecast(self) -> Forecast:
        """Forecast from any trial of these arms on the search split, where a pilot belongs, and from its own."""
        search = Experiment(self._experiment.store, self._experiment.spec)
        tasks = [task for task in search.tasks() if not self._kinds or task.kind in self._kinds]
        pilots = search.schedule(tasks, self._arms, self._repeats) if tasks else []
        known = search.load(pilots + (self.jobs if self._experiment.split == "held-out" else []))
        return self._experiment.forecast(self.jobs, self.names, known)

    def run(self) -> ComparisonReport:
        """Run the trials and keep the report, in place of its own earlier one if it is resumed."""
        self._experiment.count_use("compare", ", ".join(sorted(self.names)), self.jobs)
        self._experiment.run(self.jobs)
        report = self._experiment.report(self.jobs, self.names)
        save_file(Path(report.file), report)
        return report


def find_arm(name: str, store: Store, spec: Spec) -> Arm:
    """Return a built-in policy, `oracle`, a candidate by number or folder, a promoted harness, or a user's policy."""
    start = structs.replace(spec.candidates.start, code="")
    if name in BUILT_IN:
        return Arm(name, structs.replace(start, policy=name))
    if name == ORACLE:
        return Arm(name, start, name)
    folder = candidates_folder(store, spec) / name.zfill(3) if name.isdecimal() else Path(name)
    if any(map(os.path.isfile, (folder / HARNESS, folder / CODE))):
        harness = read_harness(folder, spec.candidates.start)
        require_made_here(harness, spec, folder)
        return Arm(name, harness)
    if not names_harness(name):
        load_policy(load_function(name, spec))  # so that a bad path is refused before any trial
        return Arm(name, start, name)
    if promoted := find_promoted(store, name):
        return Arm(name, require_trusted(promoted))
    raise ClewError(
        f"there is no arm {name!r}; give one of {', '.join([*BUILT_IN, ORACLE])}, a candidate's number or folder, "
        "a promoted harness, or module:policy"
    )


def stored_comparisons(store: Store) -> dict[str, ComparisonReport]:
    """Return every comparison's report by its id, newest first."""
    return stored_reports(store, "reports", ComparisonReport)
