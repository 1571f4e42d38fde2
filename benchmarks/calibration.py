"""Whether `clew calibrate` writes the right dose: simulated models with a known answer, through its own rule.

python benchmarks/calibration.py [--experiments 200] [--seed 0]
"""

import argparse
from collections import Counter
from statistics import fmean

import numpy as np

from clew.library.doses import DOSES
from clew.workshop.calibrate import choose_dose
from clew.workshop.trials.trial import Bill, TrialResult

TASKS, ROUNDS, MARGIN, AFRESH = 168, 4, 0.05, 0.3
BILLS = [Bill(requests=1, tokens_in=tokens, cost=tokens) for tokens in (1000, 1050, 1700)]
LUCKS = "task", "round"  # what a shared draw lasts for
MODELS = {(40, 56, 48): "curated", (80, 80, 90): "full", (87, 87, 87): "none"}
# A cheaper dose inside the margin, exactly at it, and just past it.
BOUNDARIES = [(84, 87, 87), (82, 87, 87), (81, 87, 87), (82, 82, 87), (81, 81, 87), (60, 82, 87), (45, 45, 50)]


def calibrated(percents, luck, dice):
    """The dose that is written, if any, and the rounds that it took."""
    shared, results = dice.random(TASKS), []
    for repeat in range(ROUNDS):
        if luck == "round":
            shared = dice.random(TASKS)
        for dose, percent, bill in zip(DOSES, percents, BILLS, strict=True):
            draws = np.where(dice.random(TASKS) < AFRESH, dice.random(TASKS), shared)
            common = {"kind": "", "arm": dose, "repeat": repeat, "status": "ok", "bill": bill}
            scores = (draws < percent / 100).astype(float).tolist()
            results += [
                TrialResult(task=str(n), cluster=str(n), score=score, **common) for n, score in enumerate(scores)
            ]
        if dose := choose_dose(results, MARGIN, ROUNDS):
            return dose, repeat + 1
    return None, ROUNDS


def shares(percents, luck, experiments, seed=0):
    """How often each dose is written, and the mean of the rounds."""
    dice = np.random.default_rng([seed, LUCKS.index(luck), *percents])
    doses, rounds = zip(*(calibrated(percents, luck, dice) for _ in range(experiments)), strict=True)
    counts = Counter(doses)
    return {dose: counts[dose] / experiments for dose in (*DOSES, None)}, fmean(rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("success   luck    none curated    full nothing  rounds")
    for percents in [*MODELS, *BOUNDARIES]:
        for luck in LUCKS:
            written, rounds = shares(percents, luck, options.experiments, options.seed)
            if right := MODELS.get(percents):
                wrong = sum(written[dose] for dose in DOSES if dose != right)
                verdict = f"right {written[right]:.1%}, wrong {wrong:.1%}"
            else:
                poor = [dose for dose, own in zip(DOSES, percents, strict=True) if max(percents) - own >= 100 * MARGIN]
                verdict = f"a dose that loses the margin or more {sum(written[dose] for dose in poor):.1%}"
            cells = "".join(f"{share:8.1%}" for share in written.values())
            print(f"{'/'.join(map(str, percents))}  {luck:5}{cells[1:]}{rounds:8.2f}  {verdict}", flush=True)


if __name__ == "__main__":
    main()
