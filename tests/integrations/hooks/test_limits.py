import json

import pytest

from clew.formats.messages import STEP_LIMIT
from clew.integrations.hooks.client import LARGEST_EVENT


@pytest.mark.parametrize(
    ("edge", "filling", "size", "told"),
    [('"', "x", STEP_LIMIT + 1, "a step may have"), ('"', "x", LARGEST_EVENT, "larger than"), ("", "[", 5000, "JSON")],
    ids=["step", "event", "nesting"],
)
def test_an_event_over_a_limit_is_told_to_the_user_and_the_session_goes_on(session, hook, edge, filling, size, told):
    response = edge + filling * size + edge
    agent = session("codex")
    agent.prompt("Mend the build.")
    event = json.dumps(agent.event("PostToolUse", **agent.call("cat log"), tool_response="@")).replace('"@"', response)
    answer = hook(["codex"], event.encode())
    assert answer.keys() == {"systemMessage"} and told in answer["systemMessage"]
    agent.shell("ls", "a.py")
    assert [role for role, _ in agent.steps()] == ["user", "assistant", "tool"]
