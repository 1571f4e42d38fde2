"""How often the model coach is triggered on recorded runs, what it costs in calls, and how long its prompts are.

    python benchmarks/triggers.py RUNS.jsonl.gz [--window 16000] [--tokenizer tokenizer.json]

The runs pass through the live coach. Its model is a stand-in that is always silent: triggers do not depend on replies.
So the bank stays empty; `clew coach export` gives prompts with one.
"""

import argparse
import json
import os
import tempfile
from collections import Counter
from pathlib import Path
from statistics import quantiles

from pydantic_ai import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from traffic import recorded_runs

from clew import Memory
from clew.models.calls import read_calls
from clew.store.records import Consultation
from clew.store.store import find_store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--window", type=int, help="by default, nothing is cut")
    parser.add_argument("--coach", default="model")
    parser.add_argument("--limit", type=int, help="only the first LIMIT runs")
    parser.add_argument("--tokenizer", type=Path, help="count the prompts' tokens with this tokenizer.json")
    args = parser.parse_args()
    os.environ["CLEW_LLM_TOKENS_A_DAY"] = str(10**9)  # the stand-in costs nothing
    os.environ.pop("CLEW_COACH_LLM", None)

    silent, steps = FunctionModel(lambda *_: ModelResponse([TextPart("silent")])), 0
    with tempfile.TemporaryDirectory() as home:
        with Memory(home, llm=silent) as memory:
            for messages in recorded_runs(args.runs)[: args.limit]:
                run = memory.run(args.window, coach=args.coach, archive=False)
                for end, message in enumerate(messages):
                    if message["role"] == "assistant":
                        steps += 1
                        run.compose(messages[:end])
                        run.check(message)
        store = find_store(home)
        records = (record for run in store.runs.ids() for record in store.runs.read(run).records)
        decisions = [record for record in records if isinstance(record, Consultation)]
        prompts = ["\n".join(message["content"] for message in call.prompt) for call in read_calls(store)]
    triggers = [decision for decision in decisions if decision.phase == "remind"]
    report = {
        "agent_steps": steps,
        "triggered": round(len({decision.step for decision in triggers}) / steps, 4),
        "calls_a_step": round(len(prompts) / steps, 4),
        "blocking_calls_a_step": round(len(triggers) / steps, 4),
        "events": Counter(decision.event for decision in triggers),
        "outcomes": Counter(decision.outcome for decision in decisions),
    }
    if args.tokenizer:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(args.tokenizer)).compile()
        cuts = quantiles((len(tokenizer.encode(prompt).ids) for prompt in prompts), n=20)
        report["prompt_tokens"] = {"median": cuts[9], "p95": cuts[18]}
    print(json.dumps(report))


if __name__ == "__main__":
    main()
