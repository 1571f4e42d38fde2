import json

import pytest

from clew.formats import messages as limits
from clew.integrations.hooks import client


@pytest.mark.parametrize(
    ("response", "told"),
    [
        ('"' + "x" * 2000 + '"', "a step may have 1,000"),
        ('"' + "x" * 20_000 + '"', "larger than"),
        ("[" * 5000, "JSON"),
    ],
    ids=["step", "event", "nesting"],
)
def test_an_event_over_a_limit_is_told_to_the_user_and_the_session_goes_on(session, hook, monkeypatch, response, told):
    monkeypatch.setattr(limits, "STEP_LIMIT", 1000)
    monkeypatch.setattr(client, "LARGEST_EVENT", 10_000)
    agent = session("codex")
    agent.prompt("Mend the build.")
    event = json.dumps(agent.event("PostToolUse", **agent.call("cat log"), tool_response="@")).replace('"@"', response)
    answer = hook(["codex"], event.encode())
    assert answer.keys() == {"systemMessage"} and told in answer["systemMessage"]
    agent.shell("ls", "a.py")
    assert [role for role, _ in agent.steps()] == ["user", "assistant", "tool"]
