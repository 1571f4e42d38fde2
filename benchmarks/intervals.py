"""Whether `clew compare` tells the truth: simulated experiments with a known answer, through its own code.

python benchmarks/intervals.py [--experiments 1000] [--seed 0] [--cells]
"""

import argparse
import math
from collections import defaultdict
from itertools import cycle
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from clew.workshop.spec.schema import Spec, Task
from clew.workshop.statistics import compare_results
from clew.workshop.trials.forecast import forecast_trials
from clew.workshop.trials.trial import Arm, Bill, TrialJob, TrialResult

DESIGNS = {  # the tasks of each source
    "5 tasks": [1] * 5,
    "10 tasks": [1] * 10,
    "30 tasks": [1] * 30,
    "68 tasks": [1] * 68,
    "150 tasks": [1] * 150,
    "2 sources of 15": [15] * 2,
    "4 sources of 10": [10] * 4,
    "10 sources of 7": [7] * 10,
    "30 sources of 3": [3] * 30,
    "1 source of 30, 6 of 3": [30] + [3] * 6,
    "12 sources of 1 to 20": [1, 1, 2, 2, 3, 4, 5, 6, 8, 11, 15, 20],
    "1 source of 15, 45 of 1": [15] + [1] * 45,
}


class Scores(NamedTuple):
    rate: float  # of the baseline's success
    gain: float  # the truth
    varying: float = 0  # a source's gain lies up to this far from that
    lumped: float = 1  # the share of sources that have all of the gain
    alike: float = 0.5  # the share of trials in which the arms have the same luck
    repeats: int = 1
    continuous: bool = False
    sparse: bool = False  # graded scores that are the same in both arms, but for gains with a long tail


class Tokens(NamedTuple):
    skew: float  # the standard deviation of a logarithm; at 1, one task in twenty takes five times the median
    rise: float  # the truth, as a share of the baseline's mean
    by_source: bool = False  # whether the tasks of a source are of one size
    touched: float = 1  # the share of tasks that have all of the rise
    noise: float = 0.2  # between two trials of a task, in logarithms


SCORES = {
    "equal at 50%": Scores(0.5, 0, alike=0),
    "equal at 95%": Scores(0.95, 0),
    "equal, varying by source": Scores(0.5, 0, varying=0.45),
    "equal, 3 repeats": Scores(0.3, 0, repeats=3),
    "equal, continuous": Scores(0.7, 0, varying=0.1, continuous=True),
    "40% to 60%": Scores(0.4, 0.2),
    "2% to 12%": Scores(0.02, 0.1),
    "90% to 99%": Scores(0.9, 0.09, repeats=2),
    "3% to 95%": Scores(0.03, 0.92),
    "rare disagreement": Scores(0.6, 0.03, alike=1),
    "one-sided disagreement": Scores(0.6, 0.15, alike=1),
    "gain varying by source": Scores(0.4, 0.2, varying=0.4),
    "a tenth of sources gain all": Scores(0.1, 0.08, lumped=0.1, alike=1),
    "continuous gain": Scores(0.6, 0.05, varying=0.05, continuous=True),
    "sparse graded gain": Scores(0.3, 0.014, lumped=0.2, sparse=True),
}
TOKENS = {
    "equal, skewed": Tokens(1, 0, noise=0.5),
    "equal, skewed by source": Tokens(1, 0, by_source=True),
    "30% more": Tokens(0.5, 0.3),
    "30% more, skewed": Tokens(1, 0.3, noise=0),
    "50% fewer, skewed": Tokens(1, -0.5),
    "30% more, skewed by source": Tokens(1, 0.3, by_source=True),
    "a tenth of tasks double": Tokens(0.5, 0.1, touched=0.1, noise=0),
}
MEAN_TOKENS = 10_000
# Where no useful interval can hold: rare and large differences, hidden among common and small ones.
BEYOND = Scores(0.1, 0.04, lumped=0.05, continuous=True), Tokens(0.5, 0.5, touched=0.05)


class Cell(NamedTuple):
    design: str
    case: str
    truth: float
    covered: float
    apart: float  # the share of verdicts that told the arms apart
    width: float  # the median
    needed: float  # the width that would do for one who knew how the estimate varies


def experiment(dice, sizes, scores, tokens, arms=("new",)):
    source = np.repeat(np.arange(len(sizes)), sizes)
    shape = len(source), scores.repeats

    def by_source(values):
        return values[source, None]

    def lognormal(skew, size):
        return dice.lognormal(-(skew**2) / 2, skew, size)

    size = by_source(lognormal(tokens.skew, len(sizes))) if tokens.by_source else lognormal(tokens.skew, (shape[0], 1))
    luck, results = dice.random(shape), []
    for arm in ("old", *arms):
        gain = (dice.random(len(sizes)) < scores.lumped) * scores.gain / scores.lumped
        gain += dice.uniform(-scores.varying, scores.varying, len(sizes))
        chance = scores.rate + by_source(gain) * (arm != "old")
        if scores.sparse:
            score = scores.rate + (chance - scores.rate) * 10 * dice.beta(1, 9, shape)
        elif scores.continuous:
            score = dice.beta(20 * chance, 20 * (1 - chance), shape)
        else:
            score = 1.0 * (np.where(dice.random(shape) < scores.alike**0.5, luck, dice.random(shape)) < chance)
        rise = (dice.random((shape[0], 1)) < tokens.touched) * tokens.rise / tokens.touched * (arm != "old")
        used = (MEAN_TOKENS * size * (1 + rise) * lognormal(tokens.noise, shape)).round().astype(int).tolist()
        results += [
            TrialResult(
                task=str(task), cluster=str(at), kind="", arm=arm, repeat=i, status="ok", score=one, bill=Bill(1, 1, n)
            )
            for task, (at, ones, counts) in enumerate(zip(source.tolist(), score.tolist(), used, strict=True))
            for i, (one, n) in enumerate(zip(ones, counts, strict=True))
        ]
    return results


def measure(dice, designs, pairs, experiments):
    """Each experiment serves a case of scores and a case of tokens. Gives the cells of each."""
    found = defaultdict(list)
    for design in designs:
        for (case, scores), (usage, tokens) in pairs:
            for _ in range(experiments):
                differences = (
                    compare_results(experiment(dice, DESIGNS[design], scores, tokens), "old").arm("new").differences
                )
                found["success", design, case, scores.gain, 1].append(differences["success"])
                found["tokens", design, usage, tokens.rise, MEAN_TOKENS].append(differences["tokens"])
    cells = defaultdict(list)
    for (label, design, case, truth, unit), each in found.items():
        covered = fmean(one.low <= truth * unit <= one.high for one in each)
        apart = fmean(one.verdict in ("better", "worse") for one in each)
        low, high = np.quantile([one.mean for one in each], [0.025, 0.975]) / unit
        width = median(one.high - one.low for one in each) / unit
        cells[label].append(Cell(design, case, truth, covered, apart, width, high - low))
    return cells


def all_pairs():
    return list(zip(SCORES.items(), cycle(TOKENS.items())))


def any_of_five(dice, sizes, experiments):
    """How often any of five arms is told from a baseline that they all equal."""
    runs = (experiment(dice, sizes, SCORES["equal at 50%"], Tokens(1, 0), "abcde") for _ in range(experiments))
    verdicts = ({arm.differences["success"].verdict for arm in compare_results(run, "old").arms[1:]} for run in runs)
    return fmean(each != {"no detectable difference"} for each in verdicts)


def planned_power(dice, sizes, pilot, experiments):
    """The effects that --plan names, and how often they are then found. Each pilot is new, with a small gain."""
    tasks = [Task(f"{at}.{i}", "", source=str(at)) for at, size in enumerate(sizes) for i in range(size)]
    jobs = [TrialJob(Spec("s"), Arm(arm), task, 0, 0, f"{arm}/{task.id}") for task in tasks for arm in ("old", "new")]
    varying = 0.2 * (max(sizes) > 1)

    def world(gain):
        return Scores(0.5 - gain / 2, gain, varying=min(varying, 0.5 - gain / 2))

    effects, found, pilots = [], [], 10 if pilot else 1
    for _ in range(pilots):
        known = experiment(dice, pilot, world(0.1), Tokens(1, 0)) if pilot else []
        effects.append(forecast_trials(jobs, {}, known, ["old", "new"]).detectable["new"])
        for _ in range(math.ceil(experiments / 2 / pilots)):
            new = compare_results(experiment(dice, sizes, world(effects[-1]), Tokens(1, 0)), "old").arm("new")
            found.append(new.differences["success"].verdict == "better")
    return fmean(effects), fmean(found)


def show(cell):
    print(
        f"  {cell.design:24} {cell.case:28} covered {cell.covered:6.1%}  told apart {cell.apart:6.1%}"
        f"  width {cell.width:.2f} (needed {cell.needed:.2f})"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=1000, help="for each cell")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cells", action="store_true", help="print every cell")
    options = parser.parse_args()
    dice, count = np.random.default_rng(options.seed), options.experiments
    for label, cells in measure(dice, DESIGNS, all_pairs(), count).items():
        print(f"{label}: {len(cells)} cells, with a median coverage of {median(cell.covered for cell in cells):.1%}")
        print("The least covered (target: 93% or more)")
        for cell in sorted(cells, key=lambda cell: cell.covered)[:3]:
            show(cell)
        print("Equal arms most often told apart (target: 7% or less)")
        show(max((cell for cell in cells if not cell.truth), key=lambda cell: cell.apart))
        print("Every cell" if options.cells else "Power and width")
        for cell in cells:
            if options.cells or cell.case in ("40% to 60%", "continuous gain", "30% more"):
                show(cell)
    print(f"Any of five equal arms told from the baseline, 68 tasks: {any_of_five(dice, [1] * 68, count):.1%}")
    print("--plan, which aims at a power of 80%")
    for design in ("30 tasks", "68 tasks", "150 tasks", "10 sources of 7"):
        for basis, pilot in (("assumptions", []), ("a pilot of 10", [1] * 10), ("a whole run", DESIGNS[design])):
            effect, power = planned_power(dice, DESIGNS[design], pilot, count)
            print(f"  {design:24} from {basis:14} names {100 * effect:4.1f} points, found {power:.0%} of the time")
    print("Beyond the method: one task in twenty differs hugely, and the rest by a little noise")
    pair = ("scores", BEYOND[0]), ("tokens", BEYOND[1])
    for cells in measure(dice, ["10 tasks", "30 tasks", "68 tasks"], [pair], count).values():
        for cell in cells:
            show(cell)


if __name__ == "__main__":
    main()
