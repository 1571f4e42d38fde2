import json
import tomllib
from pathlib import Path

import pytest
from histories import TASK, agent, block, call, exchange, ledger_of

from clew.coach.cues.lessons import meets
from clew.ledger.calls import read_call
from clew.ledger.results import read_result
from clew.ledger.shell import commands
from clew.library.lessons import Check
from clew.store.step import Call

CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text(encoding="utf-8"))
TRAITS = ("looks", "searches", "plans", "finishes", "installs", "acts", "guarded")


def each(kind, wanted=lambda case: True):
    cases = list(filter(wanted, CASES[kind]))
    return pytest.mark.parametrize("case", cases, ids=[case.get("script") or case.get("tool") for case in cases])


def called(case):
    return case.get("tool", "bash"), case.get("arguments", {"command": case.get("script", "make")})


def action_of(case):
    tool, arguments = called(case)
    return read_call(Call("c", tool, json.dumps(arguments)))


def played(case):
    """A case's call and its result, as messages."""
    tool, arguments = called(case)
    flag = {"is_error": case["flag"]} if "flag" in case else {}
    result = {"role": "tool", "tool_call_id": "c", "content": case.get("output", ""), **flag}
    return [{"role": "assistant", "tool_calls": [call("c", tool, **arguments)]}, result]


@each("calls")
def test_a_call_is_read_for_what_it_does(case):
    action = action_of(case)
    for field in ("edits", "writes", "removes"):
        assert list(getattr(action, field)) == case.get(field, []), field
    assert {trait for trait in TRAITS if getattr(action, trait)} == set(case.get("traits", []))
    runs = [" ".join(command.runs) for command in action.commands]
    for field, found in {"runs": runs, "reads": list(action.reads), "jobs": [job.kind for job in action.jobs]}.items():
        assert found == case.get(field, found), field


@each("calls", lambda case: "runs" in case)
def test_a_check_stops_a_command_however_it_is_started(case):
    assert meets(action_of(case), Check(commands=("git push",))) == ("git push" in case["runs"])


def test_a_runner_may_be_the_fix_for_the_program_that_a_check_names():
    scripts = ("nice pytest", "uv run pytest", "python -m pytest")
    assert [meets(action_of({"script": one}), Check(commands=("pytest",))) for one in scripts] == [True, False, False]


@each("results")
def test_a_result_is_read_for_how_the_call_ended(case):
    status, reason = read_result(case["output"], case.get("flag"), action_of(case))
    assert (status, bool(reason)) == (case["status"], "reason" in case)
    assert reason.startswith(case.get("reason", ""))


@each("calls", lambda case: case.get("public"))
def test_a_ledger_tells_what_a_call_changed(memory, case):
    ledger, files = ledger_of(memory, played(case)), case.get("edits", []) + case.get("writes", [])
    assert (f"- Files: {'edited' if 'edits' in case else 'written'} {', '.join(files)}" in ledger) == bool(files)
    assert ("## Done\n- [r:3] " in ledger) == ("acts" in case.get("traits", []))


@each("results", lambda case: case.get("public"))
def test_a_ledger_tells_why_a_call_failed(memory, case):
    failures = ledger_of(memory, played(case)).partition("found and decided\n")[2].partition("\n\n")[0]
    assert case["reason"] in failures if "reason" in case else not failures


def test_an_episode_lists_the_files_that_were_written_and_no_others(memory, clew):
    scripts = ["echo hi > Makefile", "sed -i s/a/b/ x.py", "cp a.py b.py", "echo 'a > notwritten.txt'"]
    memory.add_run([*TASK, *(message for script in scripts for message in exchange(script)), agent("Done.")], id="r")
    episode = json.loads(clew("show", "r", "--json")[1])["episode"]
    assert [file["text"] for file in episode["files"]] == ["Makefile", "x.py", "b.py"]


def test_an_edit_that_the_user_refused_changed_nothing_and_is_no_slip(memory):
    refused = played({"script": "echo 1 > a.py", "output": "The user doesn't want to proceed with this tool use."})
    assert "- Files" not in ledger_of(memory, refused)
    run = memory.run(id="again")
    assert not block(run.compose([*TASK, *refused]), "note")
    assert run.check(refused[0]) is None


@pytest.mark.parametrize("first", ['echo "<<EOF"', "grep '<<EOF' run.sh", "echo $((1<<BITS))"])
def test_what_only_looks_like_a_here_document_hides_no_later_command(first):
    assert commands(f"{first}\ngit push")[-1].text == "git push"
