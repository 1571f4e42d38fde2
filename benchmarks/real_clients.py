"""Check `clew serve` with real programs on either side of it, and print the figures.

mini    The real mini-swe-agent runs real shell commands. Its model is a script, so this tests the plumbing alone.
ollama  A real model is told facts early in a conversation several times its window, and is asked for them at the end.
"""

import argparse
import inspect
import json
import os
import random
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import httpx2
import openai

from clew.store.files.runs import read_trace_file
from clew.store.records import Cut, Note, Usage
from clew.store.step import Step
from clew.window.meter import Meter

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from standin import Message, StandIn, calling, count_tokens

MINI_WINDOW, MINI_TURNS = 4000, 30
FACTS = [  # what is said, what is asked, and the answer
    ("The staging database listens on port 5433.", "Which port does the staging database listen on?", "5433"),
    ("Our release manager is called Ingrid.", "What is our release manager called?", "Ingrid"),
    ("We decided to hold the launch party in Lisbon.", "Where did we decide to hold the launch party?", "Lisbon"),
    ("The office cat is named Biscuit.", "What is the office cat named?", "Biscuit"),
    ("The budget for the new printer is 740 euros.", "What is the budget for the new printer?", "740"),
    ("The nightly backup goes to the server named heron.", "Which server does the nightly backup go to?", "heron"),
]
CHINESE = [
    "仓库今天收到了一批新的零件，工人们正在核对数量。",
    "因为连日下雨，山区的道路暂时无法通行。",
    "图书馆延长了周末的开放时间，方便学生复习。",
    "这家餐厅的厨师每天清晨去市场挑选蔬菜。",
    "会议讨论了明年的生产计划和运输安排。",
    "河边的老桥经过修缮，下个月重新开放。",
    "研究人员比较了三种材料在低温下的强度。",
    "孩子们在公园里放风筝，直到太阳落山。",
]


@dataclass
class Proxy:
    url: str
    folder: Path

    def records(self, kind: Any) -> list[Any]:
        files = self.folder.glob("runs/*.jsonl")
        return [record for file in files for record in read_trace_file(file) if isinstance(record, kind)]

    def figures(self) -> dict[str, Any]:
        return {
            "runs": len(list(self.folder.glob("runs/*.jsonl"))),
            "steps": len(self.records(Step)),
            "cuts": len(self.records(Cut)),
            "largest_prompt_tokens": max(report.tokens for report in self.records(Usage)),
            "warnings": (self.folder / "warnings").read_text().splitlines(),
        }


@contextmanager
def serving(upstream: str, *flags: str) -> Iterator[Proxy]:
    command = [sys.executable, "-m", "clew", "serve", "--upstream", upstream, "--port", "0", *flags]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "warnings").open("w") as warnings:
        environment = os.environ | {"CLEW_HOME": folder}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=warnings, text=True) as process:
            try:
                yield Proxy(process.stdout.readline().split()[-1], Path(folder))
            finally:
                process.terminate()


def mini_script() -> Iterator[Message]:
    """Copy a module a page at a time, reading each page, and submit whether the copy is whole."""
    source = shlex.quote(inspect.getfile(argparse))
    for turn in range(MINI_TURNS):
        page = f"sed -n '{40 * turn + 1},{40 * turn + 40}p' {source} | tee -a copy.py"
        calls = {f"page_{turn}": {"command": page}, f"count_{turn}": {"command": "wc -l copy.py"}}
        yield calling(f"I will copy page {turn + 1}, and count the lines so far.", "bash", calls)
    check = f"head -n {40 * MINI_TURNS} {source} | cmp - copy.py && echo same"
    yield calling("Done.", "bash", {"submit": {"command": f"echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; {check}"}})


def mini(program: str) -> dict[str, Any]:
    with StandIn(MINI_WINDOW) as provider, serving(provider.url, "--window", str(MINI_WINDOW)) as proxy:
        script = mini_script()
        provider.script = lambda _: next(script)
        home = proxy.folder / "home"
        home.mkdir()
        environment = {
            "HOME": str(home),
            "PATH": os.defpath,
            "OPENAI_API_KEY": "dummy",
            "OPENAI_BASE_URL": proxy.url,
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_TELEMETRY": "False",
            "MSWEA_CONFIGURED": "true",
            "MSWEA_COST_TRACKING": "ignore_errors",
        }
        flags = ["-m", "openai/scripted", "-t", "Copy the module.", "-y", "--exit-immediately", "-o", "run.json"]
        subprocess.run([program, *flags], env=environment, cwd=home, input=b"", stdout=subprocess.DEVNULL, check=True)
        run = json.loads((home / "run.json").read_text())
        history = [message for message in run["messages"] if message["role"] != "exit"]
        figures = {
            "version": run["info"]["mini_version"],
            "model": "scripted",
            "exit_status": run["info"]["exit_status"],
            "submission": run["info"]["submission"].strip(),
            "window": MINI_WINDOW,
            "requests": len(provider.chats),
            "refused": sum(chat.status != 200 for chat in provider.chats),
            "history_messages": len(history),
            "history_tokens": count_tokens(history),
            **proxy.figures(),
        }
    whole = figures["submission"] == "same" and figures["runs"] == 1
    return figures | {"passed": whole and figures["cuts"] > 1 and not figures["refused"] and not figures["warnings"]}


def conversation() -> list[tuple[str, str]]:
    """What the user says before the questions, each with its kind."""
    shuffler = random.Random(0)
    prose = textwrap.wrap(topics["objects"] + topics["execmodel"] + topics["exceptions"], 900)
    code = re.findall(r"(?s).{700}.*?\n", inspect.getsource(statistics.NormalDist))
    said = [("prose", "I will paste my notes, and then ask some questions. Keep your answers short.")]
    for (fact, _, _), text in zip(FACTS, prose, strict=False):
        said += [("prose", fact), ("prose", text)]
    said += [("chinese", "".join(shuffler.sample(CHINESE, 5))) for _ in range(8)]
    said += [("code", f"```python\n{text}```") for text in code[:8]]
    return said + [("prose", text) for text in prose[len(FACTS) :][:8]]


def say(url: str, model: str, history: list[Message], text: str, stream: bool = False) -> int | None:
    """Add a message and the model's reply to the history. Returns the prompt's tokens, if the client is told them."""
    history.append({"role": "user", "content": text})
    with openai.OpenAI(base_url=url, api_key="dummy", max_retries=0) as client:
        answer = client.chat.completions.create(
            model=model, messages=history, stream=stream, temperature=0, seed=0, max_tokens=32
        )
        pieces = [chunk.choices[0].delta for chunk in answer] if stream else [answer.choices[0].message]
    history.append({"role": "assistant", "content": "".join(piece.content or "" for piece in pieces)})
    return None if stream else answer.usage.prompt_tokens


def answers(history: list[Message]) -> dict[str, Any]:
    replies = [message["content"] for message in history[1 - 2 * len(FACTS) :: 2]]
    right = sum(fact[2].lower() in reply.lower() for fact, reply in zip(FACTS, replies, strict=True))
    return {"facts_answered": right, "replies": replies}


def last_request(proxy: Proxy) -> str:
    """What the last request held besides the task: the ledger, the notes since, and the recent steps."""
    records = proxy.records(Step | Cut | Note)[:-1]
    at = max(i for i, record in enumerate(records) if isinstance(record, Cut))
    first = [record.ref for record in records].index(records[at].first)
    recent = [step for step in records[first:at] if isinstance(step, Step)] + records[at + 1 :]
    return "\n".join([records[at].ledger, *(record.text for record in recent)])


def estimate_errors(reports: list[Usage], kinds: list[str]) -> dict[str, Any]:
    """Each estimate against the count that came back, in percent, by the kind of the newest message."""
    meter, errors = Meter(), {}
    for report, kind in zip(reports, kinds[-len(reports) :], strict=True):
        errors.setdefault(kind if errors else "first", []).append(100 * (meter.tokens(report.size) / report.tokens - 1))
        meter.learn(report)
    return {
        kind: {
            "n": len(all),
            "median": round(statistics.median(map(abs, all)), 1),
            "worst": round(max(all, key=abs), 1),
        }
        for kind, all in errors.items()
    }


def through_clew(url: str, model: str, policy: str, stream: bool) -> tuple[dict[str, Any], list[Message]]:
    history: list[Message] = []
    said, shown = conversation(), 0
    with serving(url, "--policy", policy) as proxy:
        for _, text in said:
            say(proxy.url, model, history, text, stream)
        for _, question, answer in FACTS:
            say(proxy.url, model, history, question, stream)
            shown += answer in last_request(proxy)
        reports = proxy.records(Usage)
        figures = {
            "requests": len(history) // 2,
            "history_tokens_estimated": proxy.records(Cut)[-1].tokens_before,
            **proxy.figures(),
            "reports_taken_for_truncated": sum(report.truncated for report in reports),
            "estimate_error_percent": estimate_errors(reports, [kind for kind, _ in said] + ["prose"] * len(FACTS)),
            "facts_in_request": shown,
        }
    return figures | answers(history), history[: 2 * len(said)]


def directly(url: str, model: str, history: list[Message]) -> dict[str, Any]:
    """Ollama keeps nothing between requests, so only the questions need be sent."""
    tokens = [say(url, model, history, question) for _, question, _ in FACTS]
    return {"largest_prompt_tokens": max(tokens), **answers(history)}


def ollama(url: str, model: str) -> dict[str, Any]:
    ranked, history = through_clew(url, model, "ranked", stream=False)
    with serving(url, "--window", "1000000") as proxy:  # the warning names the window that Clew learnt
        say(proxy.url, model, [], "Hello.")
        learnt = int(re.search(r"loaded with (\d+)", proxy.figures()["warnings"][0])[1])
    facts = {fact for fact, _, _ in FACTS}
    only_facts = [message for i, message in enumerate(history) if history[i - i % 2]["content"] in facts]
    arms = {
        "ranked": ranked,
        "ranked, streamed": through_clew(url, model, "ranked", stream=True)[0],
        "none": through_clew(url, model, "none", stream=False)[0],
        "direct": directly(url, model, history),
        "direct, told only the facts": directly(url, model, only_facts),
    }
    clean = all(arm["runs"] == 1 and not arm["warnings"] for arm in arms.values() if "runs" in arm)
    return {
        "version": httpx2.get(url.removesuffix("/v1") + "/api/version").json()["version"],
        "model": model,
        "window_learnt": learnt,
        "facts": len(FACTS),
        **arms,
        "passed": clean and ranked["facts_in_request"] == arms["ranked, streamed"]["facts_in_request"] == len(FACTS),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("mini").add_argument("program", type=os.path.abspath, help="the path of `mini`")
    options = commands.add_parser("ollama")
    options.add_argument("url", help="such as http://127.0.0.1:11434/v1")
    options.add_argument("model", help="one whose num_ctx is 2048")
    args = parser.parse_args()

    figures = mini(args.program) if args.command == "mini" else ollama(args.url, args.model)
    print(json.dumps(figures, ensure_ascii=False, indent=1))
    sys.exit(not figures["passed"])


if __name__ == "__main__":
    main()
