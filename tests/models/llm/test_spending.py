import json
import os
from datetime import UTC, datetime, timedelta

import pytest
from scripted import Scripted, call
from standin import TOOLS

from clew.errors import ClewError, OverBudget
from clew.models.calls import Clock, DailyCap, ModelCall, blank_calls, read_calls, record
from clew.models.llm import load_llm
from clew.store.settings import DEFAULT_TOKENS_A_DAY
from clew.store.store import find_store

SECRET = "ghp_" + "a1B2" * 9


def day_files(store):
    return sorted((store.private / "calls").glob("*.jsonl"))


def spend(store, tokens, days_ago=0, purpose="ask", **more):
    """As another process would."""
    day = (datetime.now(UTC) - timedelta(days_ago)).date()
    fields = {"id": "x", "model": "m", "outcome": "ok", "seconds": 1, **more}
    record(store, ModelCall(time=f"{day}T09:00:00+00:00", purpose=purpose, tokens_in=tokens, **fields))


def say(store, prompt, reply="Hi"):
    return load_llm(store, Scripted(reply)).complete("test", "Be brief.", prompt, str)


@pytest.mark.fault("spending")
def test_the_cap_counts_other_processes_and_stops_a_loop_midway(store):
    model = Scripted(call("read"), "Done")
    with pytest.raises(OverBudget, match="CLEW_LLM_TOKENS_A_DAY"):
        load_llm(store, model).work("test", "", "Go", TOOLS, lambda *_: spend(store, DEFAULT_TOKENS_A_DAY) or "ok")
    assert len(model.sent) == 1


def test_the_cap_starts_afresh_each_day(store):
    spend(store, DEFAULT_TOKENS_A_DAY)
    now = [datetime.now(UTC)]
    llm = load_llm(store, Scripted("Hi"), Clock(lambda: now[0]))
    with pytest.raises(OverBudget):
        llm.complete("test", "", "Hello", str)
    now[0] += timedelta(1)
    assert llm.complete("test", "", "Hello", str) == "Hi"


def test_a_prompt_that_would_pass_the_cap_is_not_sent(store):
    spend(store, DEFAULT_TOKENS_A_DAY - 500)
    with pytest.raises(OverBudget):
        say(store, "word " * 1000)
    assert say(store, "word") == "Hi"


@pytest.mark.parametrize(
    ("file", "variable", "cap"),
    [(500, "", 500), (10**9, "", DEFAULT_TOKENS_A_DAY), (500, "5e6", 5 * 10**6), (500, "0", 0)],
)
def test_the_file_can_lower_the_cap_and_only_the_environment_raise_it(home, monkeypatch, file, variable, cap):
    home.mkdir()
    (home / "clew.toml").write_text(f"llm_tokens_a_day = {file}")
    monkeypatch.setenv("CLEW_LLM_TOKENS_A_DAY", variable)
    assert find_store(home).settings.llm_tokens_a_day == cap


@pytest.mark.parametrize("value", ["lots", "-1", "nan", "inf"])
def test_a_cap_that_is_no_amount_is_refused(home, monkeypatch, value):
    monkeypatch.setenv("CLEW_LLM_DOLLARS_A_DAY", value)
    with pytest.raises(ClewError, match="set it to a number"):
        find_store(home)


def test_damaged_lines_cost_no_later_record_and_earn_nothing_back(store):
    spend(store, 10)
    spend(store, -10)
    with day_files(store)[0].open("ab") as file:
        file.write(b'\xff\n{"time": "2026')
    spend(store, 5)
    assert DailyCap(store).spent() == (15, 0)


def test_the_record_is_a_private_masked_chat(store):
    model = Scripted(call("read", path=".env"), f"It is {SECRET}")
    assert SECRET in load_llm(store, model).work("curate", "Be brief.", "Go", TOOLS, lambda *_: f"TOKEN={SECRET}")
    first, last = read_calls(store)
    assert (first.id, first.outcome, last.outcome, last.purpose, last.tools) == (
        last.id,
        "tools",
        "ok",
        "curate",
        TOOLS,
    )
    assert [message["role"] for message in last.prompt] == ["system", "user", "assistant", "tool"]
    assert last.prompt[2] == first.reply and last.reply["content"].startswith("It is")
    [path] = day_files(store)
    assert SECRET not in path.read_text()
    assert os.name == "nt" or path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("text", ["the plan", 'Zoë said "no"\nand left', f"use {SECRET} here"])
def test_forgetting_blanks_the_records_that_hold_a_text_and_keeps_their_spending(store, text):
    say(store, f"Recall {text}.")
    say(store, "Hello", {"quote": text})
    say(store, "Something else")
    watcher, [path] = DailyCap(store), day_files(store)
    (tokens, _), before = watcher.spent(), path.read_bytes()
    assert blank_calls(store, [text], dry_run=True) == 2 and path.read_bytes() == before
    assert blank_calls(store, [text, ""]) == 2
    assert [bool(call.prompt or call.reply) for call in read_calls(store)] == [False, False, True]
    spend(store, 7)
    assert watcher.spent() == DailyCap(store).spent() == (tokens + 7, 0)


def test_forgetting_reaches_a_torn_line(store):
    say(store, "Recall the plan.")
    [path] = day_files(store)
    path.write_bytes(path.read_bytes()[:-9])
    assert blank_calls(store, ["the plan"]) == 1 and b"plan" not in path.read_bytes()


def test_costs_shows_each_day_purpose_and_model_against_the_cap(store, clew):
    spend(store, 9, days_ago=400)
    spend(store, 100, days_ago=1)
    spend(store, 1000, dollars=0.25)
    spend(store, 2000, dollars=0.5, outcome="invalid")
    spend(store, 40, purpose="coach", estimated=True)
    report = json.loads(clew("costs", "--json")[1])
    assert report["today"] == {"tokens": 3040, "dollars": 0.75}
    assert [(row["purpose"], row["tokens_in"], row["failed"], row["dollars"]) for row in report["spending"]] == [
        ("ask", 100, 0, None),
        ("ask", 3000, 1, 0.75),
        ("coach", 40, 0, None),
    ]
    shown = clew("costs")[1]
    assert "3,040 of 1,000,000 tokens" in shown and "$0.7500" in shown and "~40" in shown


def test_costs_makes_no_store(home, clew):
    assert "No language model was called" in clew("costs")[1]
    assert not home.exists()
