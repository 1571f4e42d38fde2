"""How often the window of `long-horizon` holds a question's evidence. It needs no model, and runs in one process.

Each question is put to a copy of its history's store, after the cut that a trial would have made. `clew compare` gives
the same figure beside a model's answers. Embedded histories are kept in --store, so a second run is quick.
"""

import argparse
import json
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from clew import Memory
from clew.store.store import find_store
from clew.workshop.compare import find_arm
from clew.workshop.spec.schema import load_spec
from clew.workshop.spec.tasks import load_tasks
from clew.workshop.trials.experiment import Experiment
from clew.workshop.trials.trial import HISTORY_RUN, TrialJob
from clew.workshop.trials.worker import BillWriter, make_store, policy_of


def has_evidence(job: TrialJob, scratch: Path) -> bool:
    agent, task, billing = job.spec.agent, job.task, BillWriter(scratch / "bill")
    with Memory(make_store(job, scratch / "store")) as memory, policy_of(job) as policy:
        memory.watch(billing)
        run = memory.run(agent.window, id=HISTORY_RUN, policy=policy, coach=False)
        for history in (task.history, [*task.history, {"role": "user", "content": task.prompt}]):
            run.compose(history, reply_tokens=agent.reply_tokens)
    shutil.rmtree(scratch / "store")
    return billing.showed(task.evidence)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--store", type=Path, required=True)
    parser.add_argument("--split", default="search", choices=["search", "held-out"])
    parser.add_argument("--arms", default="rag,ranked")
    parser.add_argument("--traffic", default="", help="a file of transcripts, in place of the shipped traffic")
    args = parser.parse_args()

    store, spec = find_store(args.store), load_spec("long-horizon", {"tasks.options.traffic": args.traffic})
    tasks = [task for task in load_tasks(store, spec, args.split) if task.kind != "control"]
    for name in args.arms.split(","):
        with tempfile.TemporaryDirectory() as scratch:
            jobs = Experiment(store, spec, args.split).schedule(tasks, [find_arm(name, store, spec)])
            found = [job.task for job in jobs if has_evidence(job, Path(scratch))]
        kinds = dict(sorted(Counter(task.kind for task in found).items()))
        print(json.dumps({"arm": name, "found": len(found), "of": len(tasks), **kinds}), flush=True)


if __name__ == "__main__":
    main()
