"""Record long-run.json by playing long-run.toml in a temporary folder: `python3 examples/record.py`.

The words of the user and the agent are scripted, and so are the commands: no model takes part. The outputs are real.
Each command runs in bash, and its output is kept whole, with only this machine's paths rewritten.
"""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orders import write_exports

HERE = Path(__file__).resolve().parent


def run(command: str, project: Path, expected_exit: int) -> str:
    """Return what a bash tool would show. Stop on an exit code that the scripted prose does not expect."""
    env = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "LC_ALL": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",  # keeps stdout and stderr in the order a terminal shows
    }
    done = subprocess.run(
        ["bash", "-c", command], cwd=project, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=60
    )
    output = done.stdout.decode(errors="replace")
    output = output.replace(str(project), "/project").replace(sysconfig.get_path("stdlib"), "/python")
    if done.returncode != expected_exit:
        sys.exit(f"Expected exit code {expected_exit}, got {done.returncode}:\n$ {command}\n{output}")
    return f"Exit code {done.returncode}\n{output}" if done.returncode else output


def play(script: dict[str, Any], project: Path) -> Iterator[dict[str, Any]]:
    """Yield the script's turns as OpenAI Chat Completions messages."""
    yield {"role": "system", "content": script["system"]}
    for number, turn in enumerate(script["turn"], 1):
        if "user" in turn:
            yield {"role": "user", "content": turn["user"]}
        elif "run" in turn:
            call_id = f"call_{number:03}"
            function = {"name": "bash", "arguments": json.dumps({"command": turn["run"]})}
            call = {"id": call_id, "type": "function", "function": function}
            yield {"role": "assistant", "content": turn["say"], "tool_calls": [call]}
            yield {"role": "tool", "tool_call_id": call_id, "content": run(turn["run"], project, turn.get("exit", 0))}
        else:
            yield {"role": "assistant", "content": turn["say"]}


def main() -> None:
    script = tomllib.loads((HERE / "long-run.toml").read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder).resolve()
        write_exports(project / "raw")
        for name, text in script["files"].items():
            (project / name).parent.mkdir(exist_ok=True)
            (project / name).write_text(text, encoding="utf-8")
        messages = list(play(script, project))
    (HERE / "long-run.json").write_text(json.dumps(messages, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    print(f"Recorded {len(messages)} messages in long-run.json")


if __name__ == "__main__":
    main()
