"""What a real model makes of curation. Set $CLEW_LLM, then:

    python benchmarks/curate_with_model.py [CASE...]

Each case starts from a library that holds two entries. `kept` counts the wanted facts, known by a key, that the library
holds afterwards. The entries are printed, since whether they are true and well filed needs a reader.
"""

import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from clew import Memory

KNOWN = {"infra/database": "Staging uses port 5433.", "process/releases": "Releases are tagged by the release bot."}
RUN = [
    {"role": "user", "content": "The tests fail on my machine. And never edit the files in migrations/ by hand."},
    {"role": "assistant", "content": "I will run them.\n```bash\npytest\n```"},
    {"role": "user", "content": "Exit code 1\nKeyError: 'BILLING_REGION'"},
    {"role": "assistant", "content": "The tests need BILLING_REGION set to eu-west. With that they pass."},
]
CASES = {
    "decisions": (
        {
            "text": "Meeting notes. We chose Postgres for billing because it has row locks. "
            "Invoices are kept for 7 years."
        },
        ["row locks", "7 years"],
    ),
    "a changed fact": ({"text": "Heads up from ops: staging uses port 6000 since this morning."}, ["6000"]),
    "known already": ({"text": "Reminder: releases are tagged by the release bot."}, []),
    "small talk": ({"text": "Morning! Thanks, that looks good. Talk later."}, []),
    "a run": ({"run": "monday"}, ["migrations/", "BILLING_REGION"]),
}


def main() -> None:
    for name in sys.argv[1:] or CASES:
        material, keys = CASES[name]
        with tempfile.TemporaryDirectory() as home, Memory(home) as memory:
            for path, text in KNOWN.items():
                memory.remember(text, path)
            memory.add_run(RUN, id="monday")
            began = time.monotonic()
            batch = memory.curate(**material)
            written = {ref: memory.entry(ref).text for ref in batch.written}
            calls = sum(len(file.read_text().splitlines()) for file in Path(home).glob("calls/*.jsonl"))
        row = {
            "case": name,
            "kept": f"{sum(key in ' '.join(written.values()) for key in keys)}/{len(keys)}",
            "results": Counter(result.status for result in batch.results),
            "calls": calls,
            "seconds": round(time.monotonic() - began),
            "written": written,
            "not written": [str(result) for result in batch.results if result.ref not in written],
        }
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
