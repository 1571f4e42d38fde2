"""Time the viewer's pages on a store of 1,000 real runs, one of which has 10,000 steps that went through a window.

The runs are copies, each with its own id. Every page is loaded in Chromium, from the request to its `load` event: once
just after `clew ui` has printed its address, and then again and again. A store in --keep is made once.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path

from playwright.sync_api import sync_playwright
from traffic import joined, recorded_runs

from clew import Memory

WINDOW = 32_000
LOADED = "performance.getEntriesByType('navigation')[0].loadEventStart"


def fill(home: Path, files: list[Path], runs: int, steps: int) -> None:
    recorded = [run for file in files for run in recorded_runs(file)]
    with Memory(home) as memory:
        for number, messages in enumerate(islice(cycle(recorded), runs - 1)):
            memory.add_run(messages, id=f"copy-{number}")
        history = list(islice(joined(recorded), steps))
        run = memory.run(WINDOW, id="long", archive=False)
        for end in [*(i for i, message in enumerate(history) if message["role"] == "assistant"), len(history)]:
            run.compose(history[:end])
        memory.remember("Tests run with `bin/test`.", path="project/tests/running.md")
        memory.learn()
        memory.sync()


def pages(steps: int) -> dict[str, str]:
    return {
        "runs": "",
        "runs, filtered": "?q=copy-77",
        "the long run": "run?id=long",
        "its failures": "run?id=long&show=failure",
        "its middle step": f"step?ref=long:{steps // 2}",
        "its last step": f"step?ref=long:{steps}",
        "another run": "run?id=copy-7",
        "search": "search?q=why+does+the+migration+fail",
        "library": "library",
        "entry": "entry?ref=project/tests/running.md",
        "lessons": "lessons",
        "review": "review",
        "cost": "cost",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--loads", type=int, default=9)
    args = parser.parse_args()
    if not (home := args.keep / ".clew").exists():
        fill(home, args.files, args.runs, args.steps)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_content("<p>The browser's own start is not the viewer's.</p>")
        began, command = time.perf_counter(), [sys.executable, "-m", "clew", "ui", "--port", "0"]
        with subprocess.Popen(command, cwd=args.keep, stdout=subprocess.PIPE, text=True) as viewer:
            try:
                printed = re.search(r"http\S+", viewer.stdout.readline())[0]
                print(json.dumps({"start_s": round(time.perf_counter() - began, 1)}))
                root = page.request.get(printed.replace("?", "lessons?")).url.removesuffix("lessons")  # signs in

                def load(address: str) -> int:
                    if (status := page.goto(root + address).status) != 200:
                        sys.exit(f"{address} answered {status}")
                    return round(page.evaluate(LOADED))

                first = {name: load(address) for name, address in pages(args.steps).items()}
                for name, address in pages(args.steps).items():
                    times = [load(address) for _ in range(args.loads)]
                    figures = {"first_ms": first[name], "p50_ms": statistics.median(times), "most_ms": max(times)}
                    print(json.dumps({"page": name, **figures}))
            finally:
                viewer.terminate()


if __name__ == "__main__":
    main()
