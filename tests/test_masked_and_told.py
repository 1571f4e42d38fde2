"""Whoever writes to the library is told when a secret was masked, and it reaches no file."""

import json

import pytest

SECRET = "Zq7xk29vLmAb12cd"
TEXT = f"The password for the staging database is {SECRET}"


def holders(home):
    wanted = SECRET.lower().encode()
    found = ((path, path.read_bytes() if path.is_file() else b"") for path in home.rglob("*"))
    return [path for path, data in found if wanted in data.lower() or wanted in path.name.lower().encode()]


@pytest.mark.parametrize(
    "given",
    [
        {"text": TEXT},
        {"text": TEXT, "private": True},
        {"text": TEXT, "title": f"Staging {SECRET}", "tags": [SECRET], "path": f"infra/{SECRET.lower()}"},
        {"text": SECRET, "title": "Staging password"},
        {"text": SECRET, "path": "infra/db/admin-password.md"},
        {"text": "Ask Ana about it.", "title": f"The API key is {SECRET}"},
        {"text": "Ask Ana about it.", "path": f"infra/db/password-{SECRET.lower()}.md"},
    ],
    ids=lambda given: "+".join(given),
)
def test_remember_says_that_it_masked_and_no_file_or_name_holds_the_secret(memory, home, given):
    result = memory.remember(**given)
    memory.sync()
    assert (result.status, result.masked) == ("added", True) and "[masked]" in result.detail
    assert holders(home) == []


def test_it_says_so_too_when_the_masked_text_was_known(memory):
    memory.remember(TEXT)
    result = memory.remember(TEXT.replace(SECRET, "hunter22"))
    assert (result.status, result.masked) == ("unchanged", True)


@pytest.mark.parametrize("text", ['Browser calls must pass credentials: "include".', "Logs show password=[masked]."])
def test_a_text_with_no_secret_is_kept_as_it_is_and_nothing_is_said(memory, text):
    result = memory.remember(text, "web/api")
    assert (result.masked, result.detail, memory.entry(result.ref).text) == (False, "", text)


def test_the_command_and_the_agents_tools_say_so(memory, clew):
    tools, addition = memory.tools(), {"op": "add", "path": "infra/queue", "reason": "asked", "text": TEXT}
    assert "was replaced by [masked]" in clew("remember", TEXT)[1]
    assert json.loads(clew("remember", TEXT, "--json")[1])["masked"]
    assert "was replaced by [masked]" in str(tools.call("memory_remember", {"text": TEXT}))
    assert "was replaced by [masked]" in str(tools.call("memory_curate", {"operations": [addition]}))
