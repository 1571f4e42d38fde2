"""`clew spec init`, `clew spec check`, and the check that other commands begin with."""

import json
import random
import re
from pathlib import Path

import pytest
import tomlkit
from standin import StandIn

from clew.errors import ClewError
from clew.store.store import find_store
from clew.workshop.spec.check import require_valid
from clew.workshop.spec.schema import SHIPPED, load_spec

SOUND = {
    "name": "s",
    "unit": "A question.",
    "fixed": ["the model"],
    "leakage": ["The held-out file is kept from the proposer."],
    "tasks": {"search": "search.jsonl", "held_out": "held.jsonl"},
    "agent": {"upstream": "http://localhost:1/v1", "model": "m"},
    "oracle": {"match": "contains"},
    "candidates": {"mutable": ["settings"]},
    "budget": {"trials": 100},
}
QUESTION = "Which port did we finally choose for the staging database in the Lisbon office?"
CHAT = [{"role": "user", "content": f"Lisbon, part {i}."} for i in range(10)]


def words(seed, count):
    dice = random.Random(seed)
    return " ".join(f"w{dice.randrange(10**6)}" for _ in range(count))


def rows(prefix, template="{}"):
    return [
        {"id": f"{prefix}{i}", "prompt": template.format(words(f"{prefix}{i}", 4)), "answer": "yes"} for i in range(10)
    ]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(search=(), held=(), template="{}", **changes):
    for name, own in {"search": search, "held": held}.items():
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, [*rows(name[0], template), *own])))
    Path("spec.toml").write_text(tomlkit.dumps(SOUND | changes))


@pytest.fixture
def check(clew):
    def run(*tasks, **changes):
        write(*tasks, **changes)
        status, out, _ = clew("spec", "check", "spec.toml", "--json")
        report = json.loads(out)
        assert status == (not report["valid"]) == bool(report["errors"]) and "lisbon" not in out.lower()
        return "\n".join("{level}: {key}: {message}".format(**one) for one in report["errors"] + report["warnings"])

    return run


def test_the_template_is_valid_once_it_is_filled_in_and_is_never_overwritten(clew):
    assert clew("spec", "init", "My Tasks.toml")[0] == 0
    status, out, _ = clew("spec", "check", "My Tasks.toml")
    keys = ["unit", "fixed", "leakage", "tasks.file", "agent.upstream", "agent.model"]
    assert status == 1 and re.findall(r"error: (\S+): it still says TODO", out) == keys and "6 errors" in out

    file, values = Path("My Tasks.toml"), iter(["A question", "model", "none", "t.csv", "http://localhost:1/v1", "m"])
    file.write_text(filled := re.sub(r'"TODO.*?"', lambda _: f'"{next(values)}"', file.read_text()))
    Path("t.csv").write_text("question,answer\n" + "".join(f"{words(i, 5)},x\n" for i in range(50)))
    status, out, _ = clew("spec", "check", file)
    assert status == 0 and out.endswith("my-tasks is valid: 0 errors, 0 warnings.\n")
    assert "there already" in clew("spec", "init", file)[2] and file.read_text() == filled


def test_a_shipped_spec_is_a_starting_point(clew):
    assert "no spec nope; give one of" in clew("spec", "init", "--from", "nope")[2] and not Path("spec.toml").exists()
    for shipped in SHIPPED.glob("*.toml"):
        assert clew("spec", "init", f"my/own-{shipped.name}", "--from", shipped.stem)[0] == 0
        assert load_spec(f"my/own-{shipped.name}").tasks == load_spec(shipped.stem).tasks


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"unit": " "}, "unit: it is missing"),
        ({"fixed": []}, "fixed: it is missing"),
        ({"fixed": ["The settings"]}, "fixed: settings is in candidates.mutable too"),
        ({"leakage": []}, "leakage: it is missing"),
        ({"candidates": {}}, "candidates.mutable: it is missing"),
        ({"candidates": {"mutable": ["policy"], "start": {"code": "def"}}}, "candidates.start.code: it is not Python"),
        ({"budget": {}}, "budget: it has no limit"),
        ({"budget": {"dollars": 1}}, "budget.dollars: it cannot be kept without prices"),
        ({"budget": {"trails": 1}}, "file: spec.toml: Object contains unknown field `trails`"),
        ({"tasks": {}}, "tasks: the spec has no tasks"),
        ({"tasks": {"search": "search.jsonl"}}, "tasks: the held-out split has no tasks"),
        ({"tasks": {"file": "gone.csv"}}, "tasks: there is no file"),
        ({"agent": {"model": "m"}}, "agent.upstream: the agent needs a server"),
        ({"agent": {"model": "m", "upstream": "localhost:1"}}, "agent.upstream: it is not a base URL"),
        ({"agent": {"callable": "nowhere:run"}}, "agent.callable: cannot load nowhere:run"),
        ({"agent": {"callable": "os:getcwd"}}, "agent.callable: os:getcwd must be a function of (task, trial)"),
        ({"oracle": {}}, "oracle: it has nothing"),
        ({"oracle": {"match": "exact", "judge": "openai:m"}}, "oracle: it has match and judge"),
        ({"oracle": {"judge": "gpt"}}, "oracle.judge: "),
        ({"oracle": {"command": ["no-such-program"]}}, "oracle.command: there is no program"),
        ({"oracle": {"command": ["{python}", "{spec}/gone.py"]}}, "oracle.command: there is no /"),
        ({"oracle": {"command": ["cat", "held.jsonl"]}}, "oracle.command: it runs in the trial's folder"),
    ],
)
def test_each_gap_is_one_error(check, changes, said):
    (line,) = check(**changes).splitlines()
    assert line.startswith(f"error: {said}")


def task(id, prompt=QUESTION, answer="5433", **fields):
    return {"id": id, "prompt": prompt, "answer": answer, **fields}


@pytest.mark.parametrize(
    ("searched", "held", "said"),
    [
        (task("a"), task("a", "Why?"), "error: splits: both have 1 id (a)"),
        (task("a", source="Lisbon"), task("b", "Why?", source="Lisbon"), "error: splits: the source of 1 held-out"),
        (
            task("a"),
            task("b", QUESTION.upper() + "!"),
            "error: splits: tasks are the same in 1 pair (held-out b and a)",
        ),
        (task("a"), task(QUESTION), "error: splits: tasks are the same in 1 pair (held-out #"),
        (task("a"), task("b", QUESTION.replace("choose", "pick")), "error: splits: tasks are near-duplicates"),
        (
            task("a", "我们最后为预发布数据库选择了哪个端口"),
            task("b", "我们最终为预发布数据库选择了哪个端口"),
            "near-dup",
        ),
        (task("a"), task("b", QUESTION.replace("staging", "live"), "80"), "warning: splits: prompts are alike"),
        (task("a", history=CHAT), task("b", "Why?", history=CHAT[:6]), "warning: splits: histories are nearly"),
        (task("a", history=CHAT[:5]), task("b", history=CHAT[5:]), "warning: splits: a question and its answer"),
        (task("a", history=CHAT, evidence=["Lisbon, part 11."]), task("b", "Why?"), "error: tasks: evidence is not"),
        (task("a"), task("b", "Lisbon?", ""), "error: tasks: there is no answer to match in 1 task (b)"),
        (task("a"), task("b", "Where?", "Lisbon", wrong="lisbon"), "error: tasks: an answer is both right"),
        (task("a"), task("b", "Lisbon or Rome?", "Lisbon"), "warning: oracle: repeating the prompt passes"),
    ],
)
def test_faults_of_tasks_are_found_and_no_text_is_shown(check, searched, held, said):
    (line,) = check([searched], [held]).splitlines()
    assert said in line


def test_one_history_in_both_splits_is_an_error_and_one_question_after_two_is_none(check):
    searched = [task("a", history=CHAT[:5], source="x"), task("c", "Who?", history=CHAT[5:], source="y")]
    assert "error: splits: both have the same history" in check(searched, [task("b", "Why?", history=CHAT[:5])])
    assert check(searched[:1], [task("b", answer="80", history=CHAT[5:])]) == ""


def test_a_long_shared_template_makes_no_duplicates_and_hides_none(check):
    template = f"{words('before', 200)} {{}} {words('after', 50)}"
    assert check(template=template) == ""
    twins = [[task(id, template.format(QUESTION.replace("choose", word)))] for id, word in ("ax", "by")]
    assert "near-duplicates in 1 pair (held-out b and a)" in check(*twins, template=template)


def test_the_ids_that_a_report_lists_can_be_skipped(check, clew):
    twins = [[task(f"{side} {i}", words(i, 9)) for i in range(5)] for side in ("Old", "New")]
    assert "5 pairs" in check(*twins)
    (found,) = json.loads(clew("spec", "check", "spec.toml", "--json")[1])["errors"]
    assert check(*twins, tasks=SOUND["tasks"] | {"skip": found["tasks"]}) == ""


def sound(task, answer):
    return answer in task.answers


def lenient(task, answer):
    return answer in task.answers[0]


def gullible(task, answer):
    return bool(answer)


def harsh(task, answer):
    return False


def flaky(task, answer, dice=random.Random(0)):  # noqa: B008 - one sequence for all calls
    return sound(task, answer) != (dice.random() < 0.2)


def brittle(task, answer):
    return answer[0] == "y"


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("sound", r"\A\Z"),
        ("lenient", "error: oracle: it passes an empty answer"),
        ("gullible", "error: oracle: it passes a nonsensical answer"),
        ("harsh", "error: oracle: it fails the known answer"),
        ("flaky", "error: oracle: it is flaky"),
        ("brittle", "error: oracle: it fails to give a score: .* IndexError"),
    ],
)
def test_an_oracle_is_tried_on_answers_whose_verdict_is_known(check, name, said):
    assert re.match(said, check(oracle={"callable": f"{__name__}:{name}"}))


def test_a_comparison_asks_less_than_a_search():
    write(unit="TODO", fixed=[], leakage=[], candidates={}, budget={}, tasks={"search": "search.jsonl"})
    require_valid(find_store(), load_spec("spec.toml"), searching=False)
    with pytest.raises(ClewError, match=r"not valid: unit: it still says TODO.*\(5 more"):
        require_valid(find_store(), load_spec("spec.toml"), searching=True)


def test_a_judge_is_paid_once_and_never_sees_a_held_out_task():
    def grade(request):
        correct = request.messages[-1]["content"].endswith("> yes")
        return {"role": "assistant", "content": json.dumps({"reason": "So it is.", "correct": correct})}

    with StandIn() as model:
        model.script = grade
        write(oracle={"judge": f"{model.url}#m"})
        require_valid(find_store(), load_spec("spec.toml"), searching=True)
        paid = len(model.chats)
        require_valid(find_store(), load_spec("spec.toml", {"agent.model": "other"}), searching=False)
        assert len(model.chats) == paid > 0
        assert not any(row["prompt"] in chat.text for row in rows("h") for chat in model.chats)


def test_a_verdict_is_not_remembered_past_a_change_to_the_tasks_or_the_oracles_script():
    def require():
        require_valid(find_store(), load_spec("spec.toml"), searching=True)

    oracle = {"command": ["sh", "{spec}/grade.sh", "{answer}"], "by_status": True}
    Path("grade.sh").write_text('test "$1" = yes')
    write(oracle=oracle)
    require()
    Path("grade.sh").write_text("true")
    with pytest.raises(ClewError, match="passes an empty answer"):
        require()
    write([task("a")], [task("b")])
    with pytest.raises(ClewError, match="tasks are the same"):
        require()
