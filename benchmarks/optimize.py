"""A whole search on `replay`, from a poor start, through the command line. No model is called.

    python benchmarks/optimize.py swe.jsonl.gz coding.jsonl.gz

Runs are drawn at random from the files, which have a line `{id, messages}` for each, and imported into a new store.
Then optuna proposes settings, and scripted_proposer.py adds a policy that it derives from the traces, one that crashes
and one that hangs. The finalist goes to `clew promote`. Next comes a candidate that memorises the search split, which
goes there too. Last, what was promoted is compared with Clew's defaults on the held-out split.
"""

import argparse
import gzip
import json
import os
import random
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from clew.library.harness import DEFAULT
from clew.workshop.candidates import write_harness

POOR = {"ledger_share": 0.05, "recent_share": 0.05, "prose_share": 0.9}  # a small ledger, spent on prose
PROPOSER = Path(__file__).resolve().with_name("scripted_proposer.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=36)
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--window", type=int, default=4000)
    parser.add_argument("--settings", type=int, default=8, help="candidates that optuna proposes")
    parser.add_argument("--parallel", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a folder to work in, which is kept")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        search(given, folder)
    print(f"\nCPU: {sum(os.times()[:4]):.0f} s")


def search(given: argparse.Namespace, folder: Path) -> None:
    env = os.environ | {"CLEW_HOME": str(folder / ".clew"), "XDG_STATE_HOME": str(folder / "state"), "CLEW_LLM": ""}
    changes = {"agent.window": given.window, "tasks.options.steps": given.steps, "tasks.options.runs": given.runs}
    changes |= {f"candidates.start.settings.{name}": value for name, value in POOR.items()}
    options = [f"--parallel={given.parallel}", *(f"--set={key}={value}" for key, value in changes.items())]

    def clew(*arguments: object) -> str:
        command = [sys.executable, "-m", "clew", *map(str, arguments)]
        done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode not in (0, 3):  # the second is a refusal to promote
            sys.exit(done.stderr)
        return done.stdout

    def optimize(proposer: str, count: int) -> dict:
        return json.loads(clew("optimize", "replay", *options, "--proposer", proposer, "--candidates", count, "--json"))

    def scripted(kind: str, count: int) -> dict:
        return optimize(shlex.join([sys.executable, str(PROPOSER), kind]), count)

    def promote(title: str, report: dict) -> None:
        said = clew("promote", "replay", *options) if report["finalist"] else "There is no finalist."
        print(f"\n== {title}\n{said.partition('Its code:')[0].strip()}", flush=True)
        print(*(line for line in said.splitlines() if "Its code:" in said and line.startswith("Promoted")))

    lines = [line for file in given.files for line in gzip.decompress(file.read_bytes()).splitlines()]
    (folder / "runs.jsonl").write_bytes(b"\n".join(random.Random(0).sample(lines, given.runs)))
    clew("import", "runs.jsonl")
    optimize("settings", given.settings)
    for count, kind in enumerate(("derive", "crash", "hang"), given.settings + 1):
        report = scripted(kind, count)
    print(f"== The search, on {report['tasks']} runs", *map(described, report["candidates"]), sep="\n")
    promote("Promoting its finalist", report)
    honest, report = report["finalist"], scripted("memorise", given.settings + 4)
    print("\n== A candidate that memorises", described(report["candidates"][-1]), sep="\n")
    promote("Promoting the new finalist", report)
    write_harness(folder / "defaults", DEFAULT)
    said = clew("compare", "replay", *options, "--split=held-out", f"--arms=defaults,{honest}")
    print(f"\n== Against Clew's defaults\n{said.partition('Raw traces')[0].strip()}")


def described(one: dict) -> str:
    if one["status"] != "scored":
        return f"{one['name']}  {one['status']}: {one['problem']}"
    reasoning = Path(one["folder"], "reasoning.md").read_text(encoding="utf-8").strip()
    return f"{one['name']}  quality {one['quality']:.1%}  cost {one['cost']:,}  worth {one['worth']:+.3f}  {reasoning}"


if __name__ == "__main__":
    main()
