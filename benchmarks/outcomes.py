"""How often Clew's reading of a result agrees with a corpus's `failed` label.

    python benchmarks/outcomes.py swe.jsonl.gz coding.jsonl.gz typescript.jsonl.gz

Each file is gzipped JSON Lines of {messages}, in which a tool's message has a boolean `failed`. A call counts as failed
if it failed, timed out or was refused. Each corpus is read in three ways:

text     As a Chat Completions client sends it, with no flag. An exit code in the text is seen.
flag     With the label given as the provider's error flag. Where the label came from that flag, this is how such a run
         reaches Clew, and agreement is no test of the reading.
no code  With no flag, and with the exit code taken off the start of the text: only what the program printed is left.
"""

import argparse
import gzip
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from clew.ledger.calls import Action, read_call
from clew.ledger.results import read_result
from clew.store.step import Call

_CODE = re.compile(r"\A(?:<returncode>-?\d+</returncode>|Exit code -?\d+)\s*")


def labelled(path: Path) -> Iterator[tuple[Action, str, bool]]:
    """Yield each call with its result and its label."""
    with gzip.open(path, "rt", encoding="utf-8") as rows:
        for row in rows:
            calls = {}
            for message in json.loads(row)["messages"]:
                for call in message.get("tool_calls") or ():
                    calls[call["id"]] = Call(call["id"], call["function"]["name"], call["function"]["arguments"])
                if isinstance(message.get("failed"), bool):
                    yield read_call(calls[message["tool_call_id"]]), message["content"], message["failed"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    for path in parser.parse_args().runs:
        tallies: dict[str, Counter[str]] = {way: Counter() for way in ("text", "flag", "no code")}
        for action, text, label in labelled(path):
            given = {"text": (text, None), "flag": (text, label), "no code": (_CODE.sub("", text), None)}
            for way, tally in tallies.items():
                outcome = read_result(*given[way], action)
                tally["results"] += 1
                if outcome.failed != label:
                    tally["missed" if label else f"labelled well, read as {outcome.status}"] += 1
        for way, tally in tallies.items():
            agreement = round(2 - tally.total() / tally["results"], 4) if tally else None
            print(json.dumps({"corpus": path.name.partition(".")[0], "way": way, "agreement": agreement, **tally}))


if __name__ == "__main__":
    main()
