import pytest
from taught import teach


@pytest.fixture(autouse=True)
def adopted(clew, home, monkeypatch):
    monkeypatch.setenv("CLEW_DOSE", "none")
    ref = teach(home, "tests", "running tests", "Use bin/test.")
    assert clew("promote", ref, "--to", "check", "--command", "pytest", "--yes")[0] == 0


def refusal(one, command):
    answer = one.hook([one.agent], one.event("PreToolUse", **one.call(command)))
    said = answer.get("hookSpecificOutput", answer)
    assert said.get("permissionDecision", said.get("decision")) == ("deny" if answer else None)
    return said.get("permissionDecisionReason", said.get("reason", ""))


@pytest.mark.parametrize("agent", ["claude-code", "codex", "gemini"])
def test_a_hook_denies_every_try_though_stop_calls_is_off(session, agent):
    one = session(agent)
    one.prompt("Mend the parser.")
    assert all("Use bin/test." in refusal(one, "pytest -x") for _ in range(3))
    assert not refusal(one, "bin/test")
    assert [reminder.cue for reminder in one.trace().reminders] == ["enforced"] * 3


def test_a_hook_denies_the_call_when_the_proxy_carries_the_run_and_records_nothing(session, memory):
    one = session()
    memory.run(id=one.id).compose([{"role": "system", "content": "Code."}, {"role": "user", "content": "Mend it."}])
    assert "Use bin/test." in refusal(one, "pytest")
    assert len(one.steps()) == 2


def test_a_call_is_denied_even_if_it_cannot_be_recorded(session, home):
    one = session()
    (home / "runs" / f"{one.id}.jsonl").mkdir()
    assert "Use bin/test." in refusal(one, "pytest")
