"""Reads messages.csv as tasks."""

import csv

QUEUES = "anvil", "comet", "maple", "otter", "tulip", "walrus"
INSTRUCTIONS = (
    "Route the customer's message to a queue: anvil, comet, maple, otter, tulip or walrus. "
    "Reply with the queue's name only."
)


def read(spec, path, store):
    with path.open(encoding="utf-8", newline="") as file:
        for line, row in enumerate(csv.DictReader(file), 2):
            yield {
                "id": f"line-{line}",
                "history": [{"role": "system", "content": INSTRUCTIONS}],
                "prompt": row["message"],
                "answers": [row["queue"]],
                "hidden": {"wrong": [queue for queue in QUEUES if queue != row["queue"]]},
            }
