"""A proposer with no model: optuna's search over the settings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import tomlkit
from msgspec import inspect, structs

from clew.errors import ClewError
from clew.window.harness import WindowSettings
from clew.workshop.candidates import HARNESS, REASONING, Candidate, worth
from clew.workshop.search.proposal import NoProposal, Proposal, Proposer
from clew.workshop.spec import Spec

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

AT_RANDOM = 6  # candidates before the sampler follows the scores; its own ten would be half of a usual budget
WIDE = 100  # times its least value, from which a range is searched on a log scale
DRAWS = 100  # for settings that are allowed together and new


def by_settings(spec: Spec) -> Proposer:
    """The study is made anew from the candidates each time, so there is no state to lose, and others' count too."""
    try:
        import optuna
    except ImportError:
        raise ClewError("a search over settings needs optuna: pip install 'clew-memory[optimize]'") from None
    if "settings" not in spec.candidates.mutable:
        raise ClewError("candidates.mutable has no `settings` to search; give --proposer a model or a command")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    start, space = spec.candidates.start, _space()

    def propose(candidates: Sequence[Candidate]) -> Proposal:
        sampler = optuna.samplers.TPESampler(seed=(spec.seed + len(candidates)) % 2**32, n_startup_trials=AT_RANDOM)
        study, tried = optuna.create_study(direction="maximize", sampler=sampler), set()
        for one in candidates:
            if one.harness and structs.replace(one.harness, settings=start.settings) == start:
                tried.add(one.harness.settings)
                if one.basis:
                    values, value = structs.asdict(one.harness.settings), worth(one, candidates[0], spec)
                    study.add_trial(optuna.trial.create_trial(params=values, distributions=space, value=value))
        known = len(study.trials)
        for _ in range(DRAWS):
            drawn = study.ask(space)
            study.tell(drawn, state=optuna.trial.TrialState.FAIL)  # the sampler passes over it at the next draw
            values = {name: round(value, 2) for name, value in drawn.params.items()}
            if _is_allowed(values) and WindowSettings(**values) not in tried:
                how = "at random" if known < AT_RANDOM else f"near the worthiest of {known} candidates"
                return {HARNESS: tomlkit.dumps({"settings": values}), REASONING: f"Drawn by optuna, {how}.\n"}
        raise NoProposal("optuna found no new settings")

    return propose


def _space() -> "dict[str, BaseDistribution]":
    """The ranges are those that the settings themselves declare."""
    from optuna.distributions import FloatDistribution

    space: dict[str, BaseDistribution] = {}
    for field in structs.fields(WindowSettings):
        kind = inspect.type_info(field.type)
        if isinstance(kind, inspect.FloatType) and kind.ge is not None and kind.le is not None:
            space[field.name] = FloatDistribution(kind.ge, kind.le, log=0 < WIDE * kind.ge <= kind.le)
    return space


def _is_allowed(values: dict[str, float]) -> bool:
    try:
        WindowSettings(**values)
    except ValueError:
        return False
    return True
