import pytest
from histories import TASK, agent, block, exchange, ledger_of, text, user, work

from clew import Choice, ClewError

ASK = [agent("Ready."), user("Never touch the migrations.")]
FINDING = exchange("ls", "", "The billing service drifts because tax_rate is rounded twice.")
TRIVIA = [m for n in range(60) for m in exchange(f"ls {n}", "", f"Shelf{n} of aisle{n} holds crate{n} and barrel{n}.")]


class DecisionsOnly:
    def rank(self, scene):
        return [Choice(item, why="mine") for item in scene.observations if item.kind == "decision"]


def test_ranked_prefers_an_old_finding_about_the_task_to_newer_trivia(memory):
    assert "rounded twice" in ledger_of(memory, [*FINDING, *TRIVIA], 1500)


def test_ranked_prefers_a_name_that_the_agent_used_to_newer_ones_that_it_only_saw(memory):
    listing = exchange("ls", "\n".join(f"vendor/module_{n}.py" for n in range(400)))
    assert "tools/check_totals.py" in ledger_of(memory, [*exchange("python tools/check_totals.py"), *listing], 1500)


def test_ledger_takes_the_newest_first(memory):
    ledger = ledger_of(memory, [*FINDING, *TRIVIA], 1500, policy="ledger")
    assert "Shelf59 " in ledger
    assert "rounded twice" not in ledger


def test_none_drops_the_oldest_and_adds_nothing(memory):
    history = [*TASK, *ASK, *FINDING, *work(20), agent("Done."), user("Why does the billing service drift?")]
    view = memory.run(3000, policy="none").compose(history)
    assert view == TASK + history[2 - len(view) :]
    assert "migrations" not in text(view)


@pytest.mark.parametrize(("latest", "needed"), [("ls", False), ("grep tax_rate .", True)])
def test_gated_shows_more_than_the_core_only_when_the_latest_steps_need_it(memory, latest, needed):
    view = memory.run(3000, policy="gated").compose([*TASK, *ASK, *FINDING, *work(20), *exchange(latest)])
    assert "Never touch the migrations." in block(view, "ledger")
    assert ("rounded twice" in block(view, "ledger")) == needed


def test_a_users_own_policy_decides_the_ledger(memory):
    ledger = ledger_of(
        memory, [*FINDING, *exchange("pwd", "", "I decided to round only once.")], policy=DecisionsOnly()
    )
    assert "round only once" in ledger
    assert "rounded twice" not in ledger


@pytest.mark.parametrize("name", ["rankd", "no_such_module.Policy", "json.loads", ""])
def test_an_unknown_policy_is_refused_at_once(memory, name):
    with pytest.raises(ClewError, match="policy"):
        memory.run(3000, policy=name)
