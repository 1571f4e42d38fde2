"""The limits of docs/operating.md, and the bounds on what a process keeps."""

import gc
import json
import weakref
from pathlib import Path

import pytest

from clew import ClewError, Memory
from clew.coach.coach import Coach
from clew.formats import messages as limits
from clew.formats.history_reader import HistoryReader, Prompt
from clew.ledger.ledger import Ledger
from clew.recall.step_index import RunIndex
from clew.store.settings import MemoryLimits
from clew.store.store import Store, find_store

TASK = {"role": "user", "content": "Mend the build."}


def nested(depth):
    value = "x"
    for _ in range(depth):
        value = [value]
    return value


def using(given):
    return {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {"v": given}}]}


def test_a_step_over_the_limit_is_refused_and_nothing_is_written(memory, home):
    with pytest.raises(ClewError, match="message 2: it has 16,000,001 characters, and a step may have 16,000,000"):
        memory.run().compose([TASK, {"role": "assistant", "content": "x" * (limits.STEP_LIMIT + 1)}])
    assert not list(home.glob("runs/*"))


def test_a_picture_does_not_count_towards_a_steps_size(memory):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * (limits.STEP_LIMIT + 4)}}
    assert memory.run().compose([{"role": "user", "content": [picture]}])


@pytest.mark.parametrize("depth", [limits.NESTING_LIMIT + 1, 700, 20_000])
def test_deep_nesting_is_refused_in_one_line_wherever_it_is(memory, depth):
    deep = nested(depth)
    for messages, others in [([TASK | {"more": deep}], {}), ([TASK, using(deep)], {}), ([TASK], {"system": deep})]:
        with pytest.raises(ClewError, match="nested too deeply"):
            memory.run().compose(messages, **others)


def test_nesting_just_under_the_limit_is_stored(memory):
    history = [TASK | {"more": nested(limits.NESTING_LIMIT - 10)}, using(nested(limits.NESTING_LIMIT - 10))]
    assert memory.run().compose(history) == history


def test_tools_that_hold_themselves_are_refused(memory):
    tools = [{}]
    tools[0]["again"] = tools
    with pytest.raises(ClewError, match="tools are nested too deeply"):
        memory.run().compose([TASK], tools=tools)


def test_an_import_names_the_run_that_is_over_a_limit_and_takes_the_others(clew, tmp_path):
    long = "x" * (limits.STEP_LIMIT + 1)
    runs = {"long": TASK | {"content": long}, "deep": TASK | {"more": nested(300)}, "fine": TASK}
    (file := tmp_path / "runs.jsonl").write_text(
        "".join(json.dumps({"id": id, "messages": [message]}) + "\n" for id, message in runs.items())
    )
    status, output, errors = clew("import", file, "--json")
    assert (status, [run["id"] for run in json.loads(output)["runs"]]) == (1, ["fine"])
    assert "a step may have 16,000,000" in errors and "nested too deeply" in errors


def test_a_tool_answers_an_oversized_or_deep_argument_with_an_error(memory):
    tools, text = memory.tools(ask=True), "a b " * 300_000
    calls = [("memory_remember", {"text": text}), ("memory_ask", {"question": text}), ("memory_search", "[" * 10**5)]
    for name, arguments in calls:
        assert tools.call(name, arguments).is_error


@pytest.mark.parametrize(("bound", "reads_again"), [("idle_bytes", False), ("live_bytes", True), ("runs", True)])
def test_live_runs_stay_in_memory_up_to_a_bound_of_their_own(home, bound, reads_again):
    histories = [[{"role": "user", "content": f"Task {agent}. " + "word " * 200}] for agent in range(4)]
    traces, steps = [], []  # whatever was read again is another object
    with Memory(Store(home, find_store().settings, MemoryLimits(**{bound: 2}))) as memory:
        reader = HistoryReader(memory.store.limits)
        for number in range(3):
            for agent, history in enumerate(histories):
                (run := memory.run(coach="off", archive=False)).compose(history)
                traces.append(memory.traces.get(run.id))
                steps.append(reader.read(Prompt.of(history), live=True).turns[0].step)
                history += [{"role": role, "content": f"Part {number} of {agent}."} for role in ("assistant", "user")]
    assert [len(set(map(id, read))) > 4 for read in (traces, steps)] == [reads_again, reads_again]


def test_a_run_that_is_let_go_is_freed_without_waiting_for_a_collection(home):
    memory = Memory(Store(home, limits=MemoryLimits(runs=1), settings=find_store().settings))
    history = json.loads((Path(__file__).parents[1] / "examples" / "long-run.json").read_text(encoding="utf-8"))
    gc.collect()
    gc.disable()  # the proxy sweeps old objects very seldom
    try:
        memory.run(4000).compose([*history, {"role": "user", "content": "What did we decide about the currency?"}])
        parts = [weakref.ref(one) for one in gc.get_objects() if type(one) in (Ledger, RunIndex, Coach)]
        kept = sum(part() is not None for part in parts)
        memory.run(archive=False, coach="off").compose([TASK])
        assert sum(part() is not None for part in parts) == kept - 3
    finally:
        gc.enable()
        memory.close()
