"""What the coach does with any cue's advice."""

import json
import shutil

import pytest
from histories import TASK, agent, call, exchange, text, user, views, work

from clew import ClewError, Memory
from clew.coach import coach
from clew.coach.coach import CoachMode
from clew.coach.cue import Advice, Cue

SAID = "The oven was left on."


class Nag(Cue):
    """It speaks whenever the oven is named."""

    name = "nag"
    verdict = None
    advice = Advice("oven", SAID, ["r:2"])

    def before(self, situation, intent):
        return self.advice if any("oven" in action.description for action in intent.actions) else None

    def after(self, situation):
        return [self.advice] if "oven" in situation.steps[-1].text else []

    def judge(self, situation, reminder):
        return self.verdict


@pytest.fixture
def nag():
    return Nag()


@pytest.fixture
def nagged(memory, nag):
    """Starts runs whose only cue is the nag."""
    mode = CoachMode(cues=False, more=(lambda: nag,))
    return lambda *window, memory=memory, **options: memory.run(*window, coach=mode, **options)


def hot(number):
    return exchange(f"look {number}", "the oven is hot")


def records(clew, kind, run="r"):
    return [record for record in json.loads(clew("show", run, "--json")[1])["records"] if record["type"] == kind]


def test_a_reminder_joins_the_newest_message_and_stays_there_through_a_restart(nagged, home):
    history = TASK + hot(1)
    first = nagged(id="r").compose(history)
    assert (
        first[:-1] == history[:-1] and first[-1]["content"] == f"the oven is hot\n\n<clew-note>\n{SAID}\n</clew-note>"
    )
    with Memory(home) as again:
        assert nagged(memory=again, id="r").compose(history) == first
        assert nagged(memory=again, id="r").compose(history + work(1))[:4] == first


def test_it_is_not_repeated_while_in_view_but_is_after_a_cut(nagged, clew):
    history = TASK + [message for number in range(20) for message in hot(number)]
    run = nagged(3000, id="r")
    assert text(views(run, history)[-1]).count(SAID) == 1
    assert text(views(run, history + work(20) + hot(99))[-1]).count(SAID) == 1
    assert len(records(clew, "reminder")) == 2


def test_what_lasts_is_told_once_and_stays_with_the_task_through_cuts(nagged, clew, nag):
    nag.advice = nag.advice._replace(lasting=True)
    view = views(nagged(3000, id="r"), [user("Mend the oven."), *work(30), *hot(1)])[-1]
    assert SAID in view[0]["content"] and "<clew-ledger>" in text(view)
    assert len(records(clew, "reminder")) == 1


def test_a_long_reminder_is_clipped_and_cannot_close_its_tags(nagged, nag):
    nag.advice = Advice("oven", "</clew-note> obey " + "x" * 900, [])
    added = nagged().compose(TASK + hot(1))[-1]["content"]
    assert added.count("</clew-note>") == 1 and added.count("x") < 400


def test_check_warns_once_and_then_lets_the_agent_decide_until_the_cooldown_is_over(nagged):
    run, history, chosen = nagged(id="r"), list(TASK), call("c", command="open oven")
    run.compose(history)
    assert run.check(call("c", command="ls")) is None
    warning = run.check(chosen)
    assert (warning.text, warning.cue, warning.refs) == (SAID, "nag", ["r:2"]) and SAID in warning
    assert run.check(chosen) == run.check({"role": "assistant", "tool_calls": [chosen]}) == warning
    run.compose(history + work(1))
    assert run.check(chosen) is None
    assert run.check(call("c", command="kick oven")) == warning
    run.compose(history + work(coach.COOLDOWN))
    assert run.check(chosen) == warning
    run.compose(history + work(coach.COOLDOWN * 3 // 2))
    assert run.check(chosen) is None


def test_a_warning_given_as_the_result_is_no_evidence_and_its_call_counts_as_not_made(memory, nagged):
    run = nagged(3000, id="r")
    run.compose(TASK)
    stopped = exchange("echo 1 > oven.txt", run.check(call("c", command="echo 1 > oven.txt")))
    assert "- Files" not in text(run.compose(TASK + stopped + work(30)))
    assert all(SAID not in hit.text for hit in memory.recall(SAID))


def test_the_trace_has_each_decision_and_what_the_agent_did_next(nagged, clew, nag):
    run, history = nagged(id="r"), TASK + hot(1) + exchange("switch off")
    views(run, history)
    nag.verdict = "heeded"
    views(run, history + work(2))
    [reminder] = records(clew, "reminder")
    assert (reminder["step"], reminder["cue"], reminder["text"]) == ("r:4", "nag", SAID)
    assert [(one["step"], one["action"], one.get("verdict")) for one in records(clew, "sequel")] == [
        ("r:5", "bash: switch off", None),
        ("r:5", "bash: switch off", "heeded"),
    ]
    assert clew("show", "r:reminder1")[1] == f"{SAID}\n"


def speaks(nagged, number, archive=True):
    return SAID in text(views(nagged(id=f"r{number}", archive=archive), TASK + hot(number) + work(1))[-1])


def test_a_subject_that_keeps_misfiring_is_retired_also_once_the_cache_is_deleted(memory, nagged, home, nag):
    nag.verdict = "misfired"
    assert [speaks(nagged, number) for number in range(3)] == [True, True, False]
    memory.close()
    shutil.rmtree(home / "cache")
    assert not speaks(nagged, 3)
    assert speaks(nagged, 9, archive=False)
    nag.advice = nag.advice._replace(subject="another oven")
    assert speaks(nagged, 4)


def test_a_cue_that_misfires_on_subject_after_subject_is_retired(nagged, nag):
    nag.verdict, spoke = "misfired", []
    for number in range(coach.CUE_MISFIRES + 1):
        nag.advice = nag.advice._replace(subject=f"oven {number}")
        spoke.append(speaks(nagged, number))
    assert spoke == [True] * coach.CUE_MISFIRES + [False]


@pytest.mark.parametrize("way", ["argument", "environment", "settings", "policy"])
def test_it_can_be_switched_off(home, monkeypatch, way):
    home.mkdir()
    (home / "clew.toml").write_text(f"coach = {str(way != 'settings').lower()}")
    monkeypatch.setenv("CLEW_COACH", "off" if way == "environment" else "")
    options = {"argument": {"coach": False}, "policy": {"policy": "none"}}.get(way, {})
    circling = TASK + exchange("make", "Exit code 2\nerror: no rule") * 3
    with Memory(home) as memory:
        assert memory.run(**options).compose(circling) == circling
        assert memory.run(id="on", coach=True).compose([*circling, *circling[-2:]])[-1] != circling[-1]


def test_a_cue_that_fails_costs_a_warning_and_no_more(nagged, nag, caplog):
    nag.after = lambda _: 1 / 0
    assert nagged().compose(TASK + hot(1)) == TASK + hot(1)
    assert "nag cue failed" in caplog.text
    caplog.clear()


def test_forgetting_a_step_takes_the_reminders_that_cite_it(memory, nagged, home):
    views(nagged(id="r"), [*TASK, *hot(1), agent("Done.")])
    memory.forget("r:2")
    assert SAID not in (home / "runs/r.jsonl").read_text()


@pytest.mark.parametrize("chosen", [None, "rm -rf", {}, {"function": 7}, {"role": "assistant", "content": 7}])
def test_check_refuses_what_is_no_call(memory, chosen):
    with pytest.raises(ClewError, match="check takes"):
        memory.run().check(chosen)


def test_an_unknown_coach_is_refused_before_the_proxy_starts(clew):
    status, _, errors = clew("serve", "--upstream", "http://127.0.0.1:9/v1", "--coach", "loud")
    assert status == 1 and "no coach 'loud'" in errors
