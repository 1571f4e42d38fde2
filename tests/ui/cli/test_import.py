import json

import pytest
from histories import TASK, agent, exchange, steps, traces, user, work
from transcript_samples import NOON, PICTURE, SAMPLES, text

RUN = [*TASK, *work(2), agent("Done.")]


@pytest.fixture
def file(tmp_path):
    def write(*records, name="in/run.jsonl"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return tmp_path / name

    return write


@pytest.fixture
def new_steps(clew):
    return lambda *paths: json.loads(clew("import", *paths, "--json")[1])["new_steps"]


def test_a_run_is_stored_with_its_id_times_model_and_outcome(clew, file):
    status, report, _ = clew("import", file(*SAMPLES["tau2"]))
    assert (status, "1 run from 1 file: 4 new steps" in report, "clew sync" in report) == (0, True, True)
    [run] = json.loads(clew("runs", "--json")[1])
    assert [run[field] for field in ("id", "started", "model", "success")] == ["s", NOON, "m", False]


def test_importing_again_adds_only_what_is_new(clew, file, new_steps, home):
    assert new_steps(file(*RUN[:4])) == 4
    assert "nothing new" in clew("import", file(*RUN[:4]))[1]
    assert new_steps(file(*RUN, name="moved/run.jsonl")) == 3
    assert new_steps(file(*RUN[:4]), file(*RUN, name="moved/run.jsonl")) == 0
    assert len(traces(home)) == 1


def test_a_transcript_joins_the_run_that_was_seen_live_under_its_id(file, new_steps, memory, home):
    memory.run(id="s").compose(RUN[:4])
    assert new_steps(file({"id": "s", "messages": RUN})) == 3
    assert list(traces(home)) == ["s"]


@pytest.mark.parametrize(
    "other",
    [
        [user("Water the plants."), *exchange("water"), agent("Done.")],
        [*TASK, *exchange("ls"), *RUN[4:]],
        [*RUN[:4], *exchange("ls"), agent("Gave up.")],
    ],
    ids=["another task", "another trial", "a trial that begins alike"],
)
def test_conversations_that_share_an_id_stay_apart_with_their_own_outcomes(clew, file, new_steps, home, other):
    first = file({"id": "1", "success": True, "messages": RUN})
    second = file({"id": "1", "success": False, "messages": other}, name="in/second.jsonl")
    assert new_steps(first, second) == sum(len(steps(home, run)) for run in traces(home))
    assert new_steps(second, first) == 0
    outcomes = {run["id"] == "1": run["success"] for run in json.loads(clew("runs", "--json")[1])}
    assert (outcomes, len(steps(home, "1"))) == ({True: True, False: False}, len(RUN))


def test_under_a_uuid_the_ask_is_not_stored_twice_however_the_replies_are_worded(file, new_steps, memory):
    id = "0b1e6c52-7d0a-4c11-9f3e-5a2b8c9d0e1f"
    memory.run(id=id).compose([TASK[1], *exchange("cat part0", id="another")])
    assert new_steps(file({"id": id, "messages": RUN[1:]})) == len(RUN[2:])


def test_two_renderings_of_one_conversation_are_one_run_and_settle(file, new_steps, home):
    split = [{"role": "developer", "content": "Rules."}, *RUN[1:4], agent("Next."), *RUN[4:], user("Thanks.")]
    files = file({"id": "s", "messages": RUN}), file({"id": "s", "messages": split}, name="in/other.jsonl")
    assert (new_steps(*files), new_steps(*files), list(traces(home))) == (len(RUN) + 3, 0, ["s"])


def test_in_a_folder_other_files_are_skipped_and_counted_and_broken_ones_named(clew, file):
    folder = file(*RUN).parent
    file({"name": "app"}, name="in/package.json")
    (folder / "notes.md").write_text("# Notes")
    (folder / "half.json").write_text('{\n "messages": [\n')
    status, report, errors = clew("import", folder)
    assert (status, "7 new steps" in report, "Skipped 3 files" in report) == (0, True, True)
    assert errors.count("\n") == 1
    assert "half.json, line 3" in errors


def test_a_half_written_line_is_reported_and_imported_once_it_is_whole(clew, file, new_steps):
    path = file(*RUN)
    path.write_text(path.read_text()[:-10])
    status, report, errors = clew("import", path)
    assert (status, "6 new steps" in report, "run.jsonl, line 7" in errors) == (0, True, True)
    assert new_steps(file(*RUN)) == 1


def test_a_named_file_that_cannot_be_read_fails_the_command_and_not_the_others(clew, file, tmp_path):
    status, report, errors = clew("import", tmp_path / "missing.json", file(*RUN))
    assert (status, "7 new steps" in report, "missing.json: No such file" in errors) == (1, True, True)


def test_a_folder_with_no_transcript_is_refused_and_no_store_is_made(clew, file, home):
    status, _, errors = clew("import", file({"name": "app"}).parent)
    assert (status, "no transcripts in" in errors, home.exists()) == (1, True, False)


def test_a_stores_own_traces_are_no_transcripts(clew, file, new_steps, home, tmp_path):
    new_steps(file(*RUN))
    assert new_steps(tmp_path) == 0


ODD_RUN = [
    *TASK,
    {"role": "developer", "content": "Be brief."},
    {**user([text("See this:"), PICTURE]), "name": "ada", "mood": "calm"},
    {**exchange("ls", id="a")[0], "reasoning_content": "Look first."},
    {"role": "tool", "tool_call_id": "a", "content": [text("Shot:"), PICTURE]},
    {"role": "tool", "tool_call_id": "stray", "content": ""},
    {**agent(""), "tool_calls": [{"id": "b", "type": "custom", "custom": {"name": "patch", "input": "*** Begin"}}]},
    user([text("Stop, "), text("please.")]),
    {"role": "tool", "tool_call_id": "b", "content": "Stopped."},
    user([{"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}]),
    agent(""),
    agent("Grüße."),
]


@pytest.mark.parametrize("format", ["atif", "openai", "anthropic"])
def test_an_export_imports_as_the_same_run(clew, memory, home, new_steps, tmp_path, monkeypatch, format):
    dated = [{**message, "timestamp": f"2026-03-01T12:00:{n:02}+00:00"} for n, message in enumerate(ODD_RUN)]
    memory.add_run(dated, id="r", model="m", success=False)
    assert clew("export", "r", "--format", format, "-o", tmp_path / "out.json")[0] == 0
    assert new_steps(tmp_path / "out.json") == 0
    before = clew("runs", "--json")
    monkeypatch.setenv("CLEW_HOME", str(tmp_path / "second"))
    new_steps(tmp_path / "out.json")
    assert steps(tmp_path / "second", "r") == steps(home, "r")
    assert clew("runs", "--json") == before


def test_atif_has_numbered_steps_with_results_beside_their_calls(clew, memory):
    memory.add_run(RUN, id="r")
    written = json.loads(clew("export", "r")[1])
    assert (written["schema_version"], [step["step_id"] for step in written["steps"]]) == ("ATIF-v1.8", [1, 2, 3, 4, 5])
    [call], [result] = written["steps"][2]["tool_calls"], written["steps"][2]["observation"]["results"]
    assert (call["arguments"], result["source_call_id"]) == ({"command": "cat part0"}, call["tool_call_id"])


def test_a_fork_is_exported_with_what_it_inherits_and_without_abandoned_replies(clew, memory):
    memory.add_run(RUN)
    run, fork = memory.run(), [*RUN[:4], user("Try another way."), agent("Trying.")]
    run.compose([*fork[:-1], agent("No.")])
    run.compose(fork)
    written = json.loads(clew("export", run.id, "--format", "openai")[1])
    assert [message["content"] for message in written["messages"]] == [message["content"] for message in fork]


def test_exporting_a_run_that_is_not_there_says_so(clew):
    status, _, errors = clew("export", "nothing")
    assert (status, "there is no run" in errors) == (1, True)
