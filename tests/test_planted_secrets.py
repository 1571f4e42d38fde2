"""A quick form of benchmarks/planted_secrets.py, and what masking owes to stores of the first release."""

import json
import random
import sys
from pathlib import Path

from histories import agent, user

from clew.formats.messages import read_message
from clew.store.files.runs import FileRuns
from clew.store.history import digest
from clew.store.overview import overviews
from clew.store.store import find_store

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
import planted_secrets
from secret_doors import DOORS
from secret_kinds import SECRETS, draw

KEY, OTHER_KEY = (draw(SECRETS["Postman"], random.Random(seed)).text for seed in (1, 2))


def test_no_door_lets_a_key_reach_the_disk_though_the_search_finds_bare_words(tmp_path):
    outcome = planted_secrets.try_shape(SECRETS["Postman"], tmp_path, DOORS)
    assert outcome.leaks == {}
    assert planted_secrets.is_control_found(outcome.control)


def test_each_kind_of_secret_is_masked_and_no_ordinary_id():
    assert (planted_secrets.missed_in_text(5), planted_secrets.masked_ids(5)) == ({}, {})


def test_a_message_with_any_secret_has_the_key_that_the_first_release_gave_it():
    keys = []
    for number, shape in enumerate(SECRETS.values()):
        secret = draw(shape, random.Random(number)).text
        call = {"id": secret, "function": {"name": secret, "arguments": json.dumps({"command": secret})}}
        parts = [{"type": "other", "other": secret}, {"type": "file", "file": {"filename": secret}}, secret]
        messages = [
            {"role": "user", "name": secret, "content": parts},
            {"role": "assistant", "content": secret, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": secret, "content": secret},
        ]
        keys += [read_message(message).step.key for message in messages]
    assert digest(" ".join(keys)) == "db683eb527a35aaa"


def test_runs_named_by_secrets_stay_apart_and_are_found_by_those_names(memory, clew):
    first, second = (
        memory.add_run([user(f"Task {n}."), agent("Done.")], id=id) for n, id in enumerate([KEY, OTHER_KEY])
    )
    assert len({first, second, KEY, OTHER_KEY}) == 4
    assert memory.add_run([user("Task 0."), agent("Done."), user("More.")], id=KEY) == first
    assert "More." in clew("show", KEY)[1]


def test_a_run_that_was_stored_under_a_secret_goes_on_under_it(memory, home):
    memory.add_run(history := [user("Deploy."), agent("Done.")], id="plain")
    store = find_store(home)
    FileRuns(store).file(KEY).write_text(FileRuns(store).file("plain").read_text().replace('"plain', f'"{KEY}'))
    assert memory.add_run([*history, user("Again.")], id=KEY) == KEY
    assert len(overviews(store)) == 2
