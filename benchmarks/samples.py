"""A clean sample of each kind of file that Clew reads. For file_variants.py and fuzz.py."""

import json
import sys
from base64 import b64encode
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from transcript_samples import NOON, SAMPLES

WHEN = NOON  # the one time that the samples hold
WORDS = "Zoë’s café"  # so that a wrong encoding shows


def json_lines(records: list[object]) -> str:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


TRANSCRIPTS = {name: json_lines(records).replace("the files", WORDS) for name, records in SAMPLES.items()}
ENTRY = f"""---
title: {WORDS}
tags: [food, town]
created: {WHEN}
related:
  - town/places/mill.md
sources:
  - ref: walk:3
    quote: "It opens at eight"
---
# Opening

{WORDS} opens at eight. See [[mill#Hours|the mill]], [the map](../maps/centre.md) and @town/places/inn.md.

- It takes `cards`.
"""
LESSON = f"""---
updated: {WHEN}
clew_lesson:
  kind: recovery
  status: active
  support: 3
  runs: [walk, ride]
  shown: {{runs: 2, succeeded: 1}}
---
**When:** the menu of {WORDS} fails to build

**Do:** run `make menu --fresh`.
> It needs a clean folder.

**Why:** the cache is stale.
"""
SETTINGS = f'# For {WORDS}\nformat = 1\narchive = false\ndose = "curated"\nllm_dollars_a_day = 2.5\n'
DOSES = f"""format = 1
[[calibration]]
model = "{WORDS}"
spec = "menu"
dose = "full"
time = "{WHEN}"
lessons = ["0a1b2c3d"]
measured.full = {{ success = 0.5, gain = 0.1 }}
"""
SPEC = f"""name = "menu"
[tasks]
file = "{WORDS}.csv"
fields = {{ prompt = "question" }}
[agent]
command = ["python", "agent.py"]
window = 4000
[oracle]
match = "contains"
"""
_ASKED = {"question": f"When does {WORDS} open?", "answer": "eight"}
_TURN = {"speaker": "Ana", "dia_id": "D1:1", "text": "At eight."}
_SEALED = b64encode(bytes(byte ^ ord("k") for byte in WORDS.encode())).decode()
_LOCOMO = {
    "sample_id": "c",
    "conversation": {"speaker_b": "Bo", "session_1_date_time": "1 May", "session_1": [_TURN]},
    "qa": [_ASKED | {"category": 4, "evidence": ["D1:1"]}],
}
_LONGMEMEVAL = _ASKED | {
    "question_id": "q",
    "question_type": "single",
    "question_date": "2023/05/21 (Sun) 02:21",
    "haystack_dates": ["2023/05/20 (Sat) 02:21"],
    "haystack_sessions": [[{"role": "user", "content": "At eight.", "has_answer": True}]],
}
TASKS = {  # by reader
    "jsonl": json_lines([{"id": id, **_ASKED, "history": [{"role": "user", "content": "Hello."}]} for id in "ab"]),
    "csv": f'id,question,answer\na,When does {WORDS} open?,eight\nb,"Who, then?","Ana ""the cook"""\n',
    "lines": f"{WORDS}\nthe mill\n",
    "locomo": json.dumps([_LOCOMO], indent=1, ensure_ascii=False) + "\n",
    "longmemeval": json.dumps([_LONGMEMEVAL], indent=1, ensure_ascii=False) + "\n",
    "xbench": f"id,prompt,answer,canary\n1,{_SEALED},{_SEALED},k\n",
}
