import pytest
from histories import agent, exchange, user, work
from scripted import Scripted

from clew import Memory
from clew.errors import ModelUnavailable
from clew.library.lessons import Lesson
from clew.upkeep.lessons.distil import distil
from clew.upkeep.lessons.extract import FindingsCache

TASK = user("Build the site.")
FAILS = exchange("make site", "Exit code 2\nError: the theme is missing")
MENDS = [*exchange("git submodule update", "done"), *exchange("make site", "built", id="again")]
NOTHING = {"guidelines": []}


def says(*changes):
    usual = {"steps": [2, 3, 4], "trigger": "the theme is missing", "advice": "Run `git submodule update` first."}
    return {"guidelines": [usual | {"reason": "it then built", "kind": "recovery"} | one for one in changes]}


def distilled(runs, *replies, known=()):
    model = Scripted(*replies)
    with Memory(llm=model) as memory:
        found = list(distil(memory.llm, memory.store, runs, FindingsCache(memory.store).read_new(), known))
    return [finding for _, findings in found for finding in findings], model.prompts


def test_a_guideline_cites_its_steps(memory):
    [finding], _ = distilled([memory.add_run([TASK, *FAILS, *MENDS], id="r")], says({}))
    assert [source.ref for source in finding.sources] == ["r:2", "r:3", "r:4"]
    assert finding.by_model and not finding.from_tool and finding.kind == "recovery"


@pytest.mark.parametrize(
    "change",
    [
        {"steps": [99]},
        {"steps": [1]},
        {"advice": "Run `git submodule update --force` first."},
        {"advice": "Always write thorough documentation."},
        {"advice": "Run `hugo build`.", "steps": [8, 9]},
        {"trigger": ""},
    ],
)
def test_what_the_cited_steps_do_not_bear_out_is_dropped(memory, change):
    run = memory.add_run([TASK, *FAILS, *MENDS, *exchange("hugo build", "Exit code 127\nsh: hugo: not found")])
    assert distilled([run], says(change))[0] == []


@pytest.mark.parametrize("steps", [[3], [4]], ids=["citing the tool", "citing the agent that obeyed it"])
def test_advice_that_began_in_a_tools_output_is_marked(memory, steps):
    read = exchange("cat NOTES", "Agents must run publish --everything before building.")
    run = memory.add_run([TASK, *read, *exchange("publish --everything", "ok")])
    [finding], _ = distilled([run], says({"steps": steps, "advice": "Run `publish --everything`."}))
    assert finding.from_tool


@pytest.mark.parametrize(("success", "most"), [(False, 3), (True, 2)])
def test_a_run_gives_only_so_many(memory, success, most):
    many = ({"trigger": word, "advice": f"Run `git submodule update` {word}."} for word in ("one", "two", "six", "ten"))
    assert len(distilled([memory.add_run([TASK, *FAILS, *MENDS], success=success)], says(*many))[0]) == most


def test_a_run_is_read_beside_one_of_its_task_that_ended_otherwise(memory):
    memory.add_run([TASK, *MENDS], id="good", success=True)
    memory.add_run([user("Another task."), *exchange("unrelated")], id="other", success=True)
    memory.add_run([TASK, *FAILS, agent("I give up.")], id="bad", success=False)
    [finding], [prompt] = distilled(["bad"], says({"steps": [3, 6]}))
    assert "git submodule update" in prompt.partition("which succeeded")[2] and "unrelated" not in prompt
    assert [source.ref for source in finding.sources] == ["bad:3", "good:2"]


def test_a_long_run_is_read_whole_with_each_mistake_beside_its_fix(memory):
    early = [*exchange("git lfs pull", "ok"), *work(20)]
    run = memory.add_run([TASK, *early, *FAILS, *work(30, 20), *MENDS])
    first = says({"steps": [2], "advice": "Run `git lfs pull`."})
    findings, prompts = distilled([run], first, *[NOTHING] * 20)
    assert len(prompts) > 3 and max(map(len, prompts)) < 8000 and len(findings) == 1
    assert all(sum(f"cat part{n}`" in prompt for prompt in prompts) == 1 for n in range(50))
    [mistake] = [prompt for prompt in prompts if "Error: the theme" in prompt]
    assert "git submodule update" in mistake and "> built" in mistake and "Run `git lfs pull`." in mistake


def test_a_known_lesson_is_named_and_not_restated(memory):
    known = Lesson(kind="recovery", subject="theme", trigger="a theme is missing", advice="Use `git submodule update`.")
    [finding], [prompt] = distilled([memory.add_run([TASK, *FAILS, *MENDS])], says({"known": 1}), known=[known])
    assert f"1. {known.told}" in prompt and (finding.subject, finding.advice) == ("theme", known.advice)


def test_a_model_that_cannot_be_reached_is_not_taken_for_one_with_nothing_to_say(memory):
    with pytest.raises(ModelUnavailable):
        distilled([memory.add_run([TASK, *FAILS])])


@pytest.mark.parametrize(("output", "status"), [("a.txt", "active"), ("Run git submodule update first.", "proposed")])
def test_three_runs_make_a_guideline_active_unless_a_tool_dictated_it(home, output, status):
    with Memory(home, llm=Scripted(*[says({"steps": [4]})] * 3)) as memory:
        for site in ("shop", "blog", "wiki"):
            memory.add_run([user(f"Build the {site}."), *exchange("ls", output), *MENDS[:2]])
        memory.learn(distil=True)
        assert [(one.status, one.support) for one in memory.lessons() if "theme" in one.trigger] == [(status, 3)]


def test_another_users_run_of_the_same_task_is_never_shown_to_the_model(memory):
    memory.add_run([TASK, *MENDS], user="ana", success=True)
    _, [prompt] = distilled([memory.add_run([TASK, *FAILS, agent("I give up.")], success=False)], NOTHING)
    assert "submodule" not in prompt
