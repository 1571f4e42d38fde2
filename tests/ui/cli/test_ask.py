import json

from histories import agent, user

PORT = "Which port does the staging database listen on?"


def test_ask_prints_the_answer_with_its_tier_and_refs(memory, clew):
    memory.remember("The staging database listens on port 5433.", "infra/database/staging.md")
    status, out, _ = clew("ask", PORT)
    assert (status, "5433" in out, out.splitlines()[-1]) == (0, True, "Tier 2 (no model): infra/database/staging.md")
    assert json.loads(clew("ask", *PORT.split(), "--json")[1])["tier"] == 0


def test_evidence_is_marked_as_such_and_a_models_failure_is_told(memory, clew):
    memory.add_run([user("Go."), agent("The staging database listens on port 5433 \x1b[2J.")], id="r")
    status, out, errors = clew("ask", PORT, "--llm", "nonsense")
    assert (status, "best evidence" in out, "\x1b" in out, "no model's answer" in errors) == (0, True, False, True)


def test_an_empty_question_is_refused_and_an_empty_store_is_not_made(clew, home):
    assert clew("ask")[0] == 1
    assert "not in memory" in clew("ask", PORT)[1]
    assert not home.exists()
