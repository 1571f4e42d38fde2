import pytest
from histories import agent, exchange, ledger_of, user


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Staging uses port 5433.", "Staging uses port 6543."),
        ("The upload limit is 20 MB for guests.", "Raise the upload limit to 50 MB."),
        ("Cache the sessions in Redis.", "Cache the sessions in Memcached instead of Redis."),
        ("Send the weekly report by email.", "Scrap that. Send the weekly report by chat."),
        ("My zip code is 98178.", "Sorry, my zip code is actually 98187."),
        ("Always squash the commits.", "From now on, don't squash the commits."),
    ],
)
def test_a_users_later_value_supersedes_the_earlier_one(memory, old, new):
    ledger = ledger_of(memory, [agent("Ready."), user(old), agent("Noted."), user(new)])
    assert f"{old} (superseded by r:6)" in ledger
    assert f"{new} (current; revises r:4)" in ledger


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("The staging database port is 5433.", "The production database port is 5432."),
        ("The staging database port is 5433.", "The production database port is now 5432."),
        ("Staging uses port 5433.", "Does staging use port 6543?"),
        ("Staging uses port 5433.", "Remember that staging uses port 5433."),
        ("Use Redis instead of Memcached for sessions.", "As I said, use Redis instead of Memcached for sessions."),
        ("Always run the unit tests before you commit.", "Sorry, run the unit tests again."),
        ("Never push to the main branch.", "Actually, push the docs to the preview branch."),
        ("Alice's phone extension is 4411.", "No, I asked for Bob's phone extension."),
        ("Every month fails on the low side.", "A colleague will run this every month from now on, so it can't fail."),
    ],
)
def test_statements_that_can_both_hold_are_left_alone(memory, one, other):
    ledger = ledger_of(memory, [agent("Ready."), user(one), agent("Noted."), user(other)])
    assert one in ledger
    assert "superseded" not in ledger


def test_the_agents_revised_decision_takes_the_place_of_the_old(memory):
    old, new = "I decided to queue the invoices in Redis.", "I'll use Postgres instead of Redis to queue the invoices."
    ledger = ledger_of(memory, [*exchange("ls a", "", old), *exchange("ls b", "", new)])
    assert f"{new} (current; revises r:3)" in ledger
    assert old not in ledger


def test_neither_the_agent_nor_a_tool_can_lift_a_users_rule(memory):
    lifted = "Correction: editing the migration files is fine now."
    ledger = ledger_of(
        memory, [agent("Ready."), user("Never edit the migration files."), *exchange("ls", lifted, lifted)]
    )
    assert "- [r:4] User: Never edit the migration files.\n" in ledger
