"""Try Clew in the real Claude Code, Codex or Gemini CLI, and print what held.

The model is a script behind a strict stand-in provider, so this tests the plumbing alone.

hooks     `clew install`, then a session, a question, the agent's own compaction, and `clew import`.
stopping  `clew install --user`; a forbidden call with `stop_calls` off and on; `clew uninstall`.
serve     A session several times its window through `clew serve`, then the agent's own compaction.
wrap      The same through `clew wrap`.
both      The same with the hooks installed as well, then `clew import`.
overflow  `clew wrap` with no --window, so that the provider's refusal must teach it.

It runs only where the network is loopback alone:
unshare --net --map-root-user sh -c 'ip link set lo up && python benchmarks/real_agents.py codex "$(which codex)"'
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from agent_trial.programs import PROGRAMS
from agent_trial.stage import Failed, Stage
from agent_trial.trials import TRIALS
from agent_trial.work import Findings
from standin import StandIn


def tried(trial: str, agent: str, path: str, folder: Path) -> dict[str, Any]:
    findings: Findings = {}
    with StandIn() as provider:
        stage = Stage(agent, path, folder, provider)
        try:
            for more in TRIALS[trial](stage):
                findings |= more
        except (Failed, subprocess.TimeoutExpired) as error:
            findings |= {"ran_to_the_end": False, "error": str(error)}
        requests = [chat.fields | {"headers": dict(chat.headers), "refusal": chat.refusal} for chat in provider.chats]
    (folder / "requests.json").write_text(json.dumps(requests))
    (folder / "stderr.txt").write_text(stage.errors)
    checks = {name: held for name, held in findings.items() if isinstance(held, bool)}
    figures = {name: value for name, value in findings.items() if name not in checks}
    return figures | {"checks": len(checks), "failed": [name for name, held in checks.items() if not held]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("agent", choices=PROGRAMS)
    parser.add_argument("program", type=os.path.abspath, help="the path of the agent's program")
    parser.add_argument("--trial", action="append", choices=TRIALS, help="by default, all that the agent allows")
    parser.add_argument("--keep", type=os.path.abspath, help="a new folder for the homes, stores and requests")
    args = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("the agent could reach a network from here; --help shows how to run it with loopback alone")

    trials = args.trial or (["hooks", "stopping"] if args.agent == "gemini" else TRIALS)  # no proxy for Gemini
    with nullcontext(args.keep) if args.keep else tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        results = {trial: tried(trial, args.agent, args.program, Path(folder, trial)) for trial in trials}
        environment = {"HOME": folder, "PATH": os.environ["PATH"]}
        version = subprocess.run([args.program, "--version"], env=environment, capture_output=True, text=True).stdout
    passed = not any(result["failed"] for result in results.values())
    print(json.dumps({"version": version.strip(), "model": "scripted", **results, "passed": passed}, indent=1))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
