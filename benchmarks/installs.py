"""Install Clew outside the checkout, weigh it, and run its main job there.

For each Python, `venv` makes a fresh environment and pip installs into it, with bytecode, no extras and no pins: from
a wheel, or from the checkout's git URL, which holds what is committed. Sizes are sums of files' lengths, in millions of
bytes. "Added" is the whole environment less what it held before, which is pip and, on 3.11, setuptools.

The main job then runs in an empty folder, through the installed `clew` alone, against the tests' stand-in. Start-up is
the median of whole processes, by the clock and in CPU time. `--here` skips the installing, and tries this environment.
"""

import argparse
import html
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path.append(str(CHECKOUT / "tests"))

from histories import outgrowing  # noqa: E402
from providers.agents import TASK, made_up_file  # noqa: E402
from standin import TOOLS, StandIn  # noqa: E402

WINDOW, TURNS = 3000, 12  # enough for several cuts
STARTS = 9
VIEWER_TOKEN = "a-token-for-this-trial-alone-0123456789"
PATIENCE = 300  # seconds, for any one command


class Installed:
    def __init__(self, scripts: Path, folder: Path) -> None:
        self.program, self.folder = shutil.which("clew", path=scripts), folder
        own = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "CLEW_"))}
        settings = {"CLEW_HOME": str(folder / ".clew"), "CLEW_ENCODER": "none", "CLEW_RERANKER": "none"}
        self.options = {"cwd": folder, "env": own | settings | {"CLEW_UI_TOKEN": VIEWER_TOKEN}, "encoding": "utf-8"}

    def __call__(self, *arguments: str, given: str = "") -> str:
        command = [self.program, *arguments]
        done = subprocess.run(command, input=given, capture_output=True, timeout=PATIENCE, **self.options)
        assert done.returncode == 0 and "Traceback" not in done.stderr, f"clew {arguments[0]}: {done.stderr}"
        return done.stdout

    @contextmanager
    def serving(self, upstream: str) -> Iterator[str]:
        command = [self.program, "serve", "--upstream", upstream, "--port", "0", "--window", str(WINDOW)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, **self.options) as server:
            try:
                yield re.search(r"(http\S+)/v1", server.stdout.readline())[1]
            finally:
                server.terminate()
                server.communicate()


def main_job(clew: Installed) -> None:
    for part in (replay_and_recall, proxy_and_viewer, compare, hooks):
        part(clew)


def replay_and_recall(clew: Installed) -> None:
    example = shutil.copy(CHECKOUT / "examples" / "long-run.json", clew.folder)
    assert "cut" in clew("replay", example, "--window", "8000", "--html", "run.html")
    assert "<svg" in (clew.folder / "run.html").read_text(encoding="utf-8")
    [run] = json.loads(clew("import", example, "--json"))["runs"]
    assert any(hit["ref"].startswith(run["id"]) for hit in json.loads(clew("recall", "the tests", "--json")))


def compare(clew: Installed) -> None:
    for number, task in enumerate(["Mend it.", "Speed it up.", "Look.", "Go.", "Test it.", "Tidy it."]):
        (clew.folder / f"run-{number}.json").write_text(json.dumps(outgrowing(task)), encoding="utf-8")
    clew("import", *(file.name for file in clew.folder.glob("run-*.json")))  # enough to fill both splits
    assert "ranked" in clew("compare", "replay", "--arms", "none,ranked", "--limit", "1")


def proxy_and_viewer(clew: Installed) -> None:
    history = [{"role": "user", "content": TASK}]
    with (
        StandIn(WINDOW) as model,
        clew.serving(model.url) as root,
        httpx2.Client(base_url=root, timeout=PATIENCE) as web,
    ):
        for _ in range(TURNS):
            answer = web.post("/v1/chat/completions", json={"model": "m", "messages": history, "tools": TOOLS})
            history.append(reply := answer.raise_for_status().json()["choices"][0]["message"])
            ids = [call["id"] for call in reply["tool_calls"]]
            history += [{"role": "tool", "tool_call_id": id, "content": made_up_file(id)} for id in ids]
        assert not model.refusals and len(model.chats[-1].history) < len(history) / 2, "nothing was cut"
        viewer = web.get("/clew/").headers["location"]  # on another port, to which a client would not send the token
        web.headers["Authorization"] = f"Bearer {VIEWER_TOKEN}"
        first = web.get(viewer, follow_redirects=True).raise_for_status()
        links = set(re.findall(r'(?:href|src)="([^"#:]+)"', first.text))
        assert len(links) > 5, "the viewer's first page leads nowhere"
        for link in links:
            web.get(first.url.join(html.unescape(link)), follow_redirects=True).raise_for_status()


def hooks(clew: Installed) -> None:
    session = {"session_id": "trial", "cwd": str(clew.folder)}
    for event in (
        {"hook_event_name": "UserPromptSubmit", "prompt": "Feed the heron."},
        {"hook_event_name": "SessionEnd"},
    ):
        assert "did nothing" not in clew("hook", "claude-code", given=json.dumps(session | event))
    assert "Feed the heron." in clew("recall", "heron")


def start_up(clew: Installed) -> dict[str, str]:
    run = json.loads(clew("runs", "--json"))[0]["id"]
    figures = {}
    for command in (["--help"], ["runs"], ["show", run], ["recall", "heron"]):
        before, times = os.times(), []
        for _ in range(STARTS):
            began = time.perf_counter()
            clew(*command)
            times.append(time.perf_counter() - began)
        cpu = (sum(os.times()[2:4]) - sum(before[2:4])) / STARTS
        figures[command[0]] = f"{statistics.median(times) * 1000:.0f} ms, {cpu * 1000:.0f} of CPU"
    return figures


def weigh(folder: Path) -> tuple[int, int]:
    """The bytes in its files, and those of the disk's blocks, which is what `du` counts."""
    stats = [path.lstat() for path in folder.rglob("*")]
    return sum(stat.st_size for stat in stats), sum(getattr(stat, "st_blocks", 0) * 512 for stat in stats)


def install(python: str, source: str, folder: Path) -> tuple[Path, dict[str, float]]:
    subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
    scripts = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
    pip, empty = [scripts / "python", "-m", "pip", "--quiet"], weigh(folder / "venv")
    wanted = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT], check=True)
        [wanted] = folder.glob("*.whl")
    subprocess.run([*pip, "install", "--compile", wanted], check=True, cwd=folder)
    full = weigh(folder / "venv")
    sizes = {"added": full[0] - empty[0], "added, in blocks": full[1] - empty[1], "whole": full[0]}
    return scripts, {f"MB {name}": round(size / 1e6, 1) for name, size in sizes.items()}


def try_out(scripts: Path, folder: Path) -> dict[str, str]:
    folder.mkdir()
    main_job(clew := Installed(scripts, folder))
    return {"main job": "ran", **start_up(clew)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", default=[sys.executable])
    parser.add_argument("--sources", nargs="+", choices=["wheel", "git"], default=["wheel", "git"])
    parser.add_argument("--here", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder to leave the environments in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        if arguments.here:
            print(json.dumps(try_out(Path(sysconfig.get_path("scripts")), Path(scratch, "work"))))
            return
        for python in arguments.pythons:
            version = subprocess.check_output([python, "--version"], text=True).split()[1]
            for source in arguments.sources:
                folder = Path(arguments.keep or scratch, f"{version}-{source}").resolve()
                scripts, sizes = install(python, source, folder)
                print(json.dumps({"python": version, "from": source, **sizes}), flush=True)
                print(json.dumps(try_out(scripts, folder / "work")), flush=True)


if __name__ == "__main__":
    main()
