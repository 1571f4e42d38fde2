import json
import re

import pytest
from histories import TASK, agent, block, call, exchange, steps, tokens, user

from clew import Memory

LOG = [f"row {n} stored without trouble" for n in range(1, 3001)]


def test_an_oversized_result_keeps_its_ends_its_error_and_what_was_asked_for(memory, home):
    log = [*LOG[:1000], "IntegrityError: duplicate key", *LOG[1000:2000], "the zebra row is odd", *LOG[2000:]]
    view = memory.run(3000, id="r").compose([*TASK, *exchange("load --watch zebra", "\n".join(log))])
    shown = view[-1]["content"]
    assert all(line in shown for line in (LOG[0], LOG[-1], "IntegrityError: duplicate key", "the zebra row is odd"))
    assert "The whole is step r:4" in shown
    assert tokens(view) <= 3000
    assert steps(home, "r")[3]["parts"][0]["text"] == "\n".join(log)


def test_the_agent_can_page_through_what_was_left_out(memory):
    history = [*TASK, *exchange("load", "\n".join(LOG)), *exchange("true", "", "Show r:4#L1500-1502.")]
    note = block(memory.run(3000, id="r").compose(history), "note")
    assert note.splitlines()[1:] == [f"> {line}" for line in LOG[1499:1502]]


def test_a_small_result_stays_whole_beside_an_oversized_one(memory):
    both = agent("") | {"tool_calls": [call("a"), call("b")]}
    results = [
        {"role": "tool", "tool_call_id": id, "content": "\n".join(LOG[:n])} for id, n in (("a", 3000), ("b", 20))
    ]
    assert memory.run(3000).compose([*TASK, both, *results])[-1] == results[-1]


def test_oversized_arguments_stay_json_and_keep_their_short_fields(memory):
    write = agent("") | {"tool_calls": [call("w", "Write", path="data/rows.txt", content="\n".join(LOG))]}
    view = memory.run(3000).compose([*TASK, write, {"role": "tool", "tool_call_id": "w", "content": "ok"}])
    arguments = json.loads(view[-2]["tool_calls"][0]["function"]["arguments"])
    assert arguments["path"] == "data/rows.txt"
    assert "Shortened" in arguments["content"]


def test_an_oversized_paste_keeps_its_image_and_its_closing_question(memory):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    paste = user([{"type": "text", "text": "\n".join([*LOG, "What went wrong?"])}, image])
    words, picture = memory.run(6000).compose([*TASK, agent("Ready."), paste])[-1]["content"]
    assert "What went wrong?" in words["text"]
    assert picture == image


SECRET = "Zq7xk29vLmAb12cd"
KEY_LINES = [f"{n:02}MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7{SECRET}" for n in range(40)]
PEM = ["-----BEGIN " + "PRIVATE KEY-----", *KEY_LINES, "-----END " + "PRIVATE KEY-----"]


def on_disk(home):
    return [file.name for file in home.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]


@pytest.mark.parametrize("start", [[f"DB_PASSWORD={SECRET}"], PEM], ids=["a setting", "part of a private key"])
def test_the_model_reads_a_shortened_result_unmasked_and_the_disk_holds_no_secret(home, start):
    history = [*TASK, *exchange("cat", "\n".join([*start, *LOG]))]
    with Memory(home) as memory:
        run = memory.run(3000, id="r")
        first = run.compose(history)
        later = run.compose(history := [*history, *exchange("true", "ok")])
    with Memory(home) as memory:
        restarted = memory.run(3000, id="r").compose(history)
    shown = first[-1]["content"]
    assert "Shortened" in shown and "[masked]" not in shown and "\n".join(start[:3]) in shown
    assert tokens(first) <= 3000
    assert later[: len(first)] == first and restarted == later
    assert on_disk(home) == []


def test_a_gap_after_a_masked_key_names_the_lines_that_a_ref_opens(memory):
    history = [*TASK, *exchange("cat", "\n".join([*PEM, *LOG]))]
    run = memory.run(3000, id="r")
    last, after = re.findall(r"-(\d+) …]\nrow (\d+) ", run.compose(history)[-1]["content"])[-1]
    note = block(run.compose([*history, *exchange("true", "", f"Show r:4#L{last}-{last}.")]), "note")
    assert f"> {LOG[int(after) - 2]}" in note


def test_the_model_rereads_its_own_shortened_call_unmasked(memory, home):
    content = "\n".join([f'password = "{SECRET}"', *LOG])
    write = agent("") | {"tool_calls": [call("w", "Write", token=SECRET, content=content)]}
    view = memory.run(3000).compose([*TASK, write, {"role": "tool", "tool_call_id": "w", "content": "ok"}])
    arguments = json.loads(view[-2]["tool_calls"][0]["function"]["arguments"])
    assert arguments["token"] == SECRET and arguments["content"].startswith(f'password = "{SECRET}"\n')
    assert "Shortened" in arguments["content"] and on_disk(home) == []
