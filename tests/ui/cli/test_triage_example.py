"""examples/triage, up to the trials."""

import json
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples" / "triage"


def test_the_example_learns_each_queue_once_and_leaves_out_the_messages_that_taught_it(clew, memory):
    assert clew("import", EXAMPLE / "runs.jsonl")[0] == clew("learn")[0] == 0
    told = memory.guidance(dose="full")
    assert [told.count(queue) for queue in ("anvil", "comet", "maple", "otter", "tulip", "walrus")] == [1] * 6
    assert "otter" in memory.guidance(dose="curated")  # its three corrections are worded in two ways
    plan = json.loads(clew("calibrate", EXAMPLE / "triage.toml", "--model", "m", "--plan", "--json")[1])
    assert plan["tasks"] == len((EXAMPLE / "messages.csv").read_text().splitlines()) - 3
