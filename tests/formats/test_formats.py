import pytest
from histories import TASK, agent, exchange, user
from transcript_samples import (
    ASK,
    ATIF_STEPS,
    CALL,
    CHAT,
    DONE,
    LATER,
    NOON,
    PICTURE,
    RESULT,
    SAMPLES,
    STORY,
    TURNS,
    USE,
    atif2,
    claude,
    codex,
    otlp,
    span,
    text,
    turn,
)

from clew.ledger.results import read_result


@pytest.mark.parametrize("format", SAMPLES)
def test_every_format_gives_the_same_run_with_its_id_model_and_time(read, outline, format):
    [run] = read(*SAMPLES[format])
    assert outline(run) == STORY
    assert (run.model, run.messages[0]["timestamp"]) == ("m", NOON)
    assert run.id == "s" or format == "mini-swe-agent"
    assert run.success is (False if format == "tau2" else None)


def test_messages_of_a_source_with_no_times_get_none(read):
    assert read(CHAT)[0].messages == CHAT


def test_a_message_with_no_time_takes_the_one_before_it(read):
    [run] = read({"started": NOON, "messages": [user("a"), {**agent("b"), "timestamp": LATER}, user("c")]})
    assert [message["timestamp"] for message in run.messages] == [NOON, LATER, LATER]


def test_a_scoring_label_is_dropped_without_a_trace(read):
    call, result = exchange("make", "Nothing to do.")
    [run] = read({"success": True, "messages": [*TASK, call, {**result, "failed": True}]})
    assert (run.messages[-1], run.success) == (result, True)


@pytest.mark.parametrize(
    ("said", "kept"),
    [("The user said no.", "Error: The user said no."), ("Exit code 2\nbad", "Exit code 2\nbad"), ("", "Error:")],
)
def test_an_error_flag_shows_in_the_text_unless_the_text_shows_it(read, said, kept):
    [run] = read([agent([USE]), user([{**RESULT, "content": said, "is_error": True}])])
    assert (run.messages[-1]["content"], run.messages[-1]["is_error"]) == (kept, True)
    assert read_result(kept).failed


def test_bundled_results_become_a_message_each_and_pictures_become_parts(read):
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    [run] = read({"system": "Be brief.", "messages": [user([RESULT, {**RESULT, "tool_use_id": "c2"}, picture])]})
    assert [message["role"] for message in run.messages] == ["system", "tool", "tool", "user"]
    assert run.messages[-1]["content"] == [PICTURE]


def test_claude_code_joins_a_reply_that_results_interrupt(read):
    second = {**USE, "id": "c2"}
    [run] = read(
        claude("1", "assistant", [USE], "r"), claude("2", "user", [RESULT]), claude("3", "assistant", [second], "r")
    )
    assert [len(message.get("tool_calls", [])) for message in run.messages] == [2, 0]


def test_claude_code_goes_on_after_a_compaction_and_says_nothing_twice(read, outline):
    [run] = read(
        *SAMPLES["claude code"],
        SAMPLES["claude code"][-1],
        {"type": "system", "subtype": "compact_boundary", "uuid": "7", "sessionId": "s"},
        claude("8", "user", "So far: one file.", isCompactSummary=True),
        {"type": "attachment", "sessionId": "s", "attachment": {"type": "queued_command", "prompt": "Be quick."}},
    )
    assert outline(run) == [*STORY, "user: So far: one file.", "user: Be quick."]


def test_claude_code_subagents_are_runs_of_their_own(read, outline):
    runs = read(
        claude("1", "user", "Main."),
        claude("a1", "user", "First.", isSidechain=True),
        claude("b1", "user", "Second.", isSidechain=True, agentId="bee"),
        claude("a2", "assistant", "Did it.", isSidechain=True, parentUuid="a1"),
    )
    assert {run.id: outline(run) for run in runs} == {
        "s": ["user: Main."],
        "s.a1": ["user: First.", "assistant: Did it."],
        "s.bee": ["user: Second."],
    }


def test_codex_keeps_a_compactions_summary_and_not_its_copy_of_the_history(read, outline):
    copy = [{"type": "message", "role": "user", "content": [text("List the files.")]}]
    [run] = read(*SAMPLES["codex"], codex("compacted", message="So far: one file.", replacement_history=copy))
    assert outline(run) == [*STORY, "user: So far: one file."]


def test_early_codex_files_have_bare_items(read, outline):
    items = [record["payload"] for record in SAMPLES["codex"] if record["type"] == "response_item"]
    [run] = read({"id": "s", "timestamp": NOON, "instructions": None}, {"record_type": "state"}, *items)
    assert (run.id, outline(run)) == ("s", STORY[:3])


def test_a_gemini_chat_in_one_object_shows_a_failed_call(read, outline):
    result = [{"functionResponse": {"response": {"error": "no such folder"}}}]
    reply = {"id": "1", "type": "gemini", "toolCalls": [{"id": "c", "name": "ls", "status": "error", "result": result}]}
    [run] = read({"sessionId": "s", "projectHash": "p", "messages": [reply]})
    assert outline(run) == ["assistant: c=ls{}", "c: Error: no such folder"]


def test_atif_subagents_are_runs_of_their_own_dated_by_their_parent(read):
    child = {"session_id": "s", "trajectory_id": "kid", "steps": ATIF_STEPS[2:]}
    _, run = read(SAMPLES["atif"][0] | {"subagent_trajectories": [child]})
    assert (run.id, run.messages) == ("s.kid", [{**agent("One."), "timestamp": NOON}])


def test_atif_2_keeps_outcomes_and_summaries_and_leaves_out_copied_steps(read, outline):
    _, run = read(
        *SAMPLES["atif 2"],
        atif2(
            "trajectory",
            "kid",
            parent_trajectory_id="t",
            extensions={"com.harborframework.evaluation": {"correct": True}},
        ),
        atif2("step", "kid", source="user", content=[text("List the files.")], original_trajectory_id="t"),
        atif2("step", "kid", source="system", compaction={"summary": "One file."}),
    )
    assert (run.id, run.success, outline(run)) == ("s.kid", True, ["system: One file."])


def test_spans_of_one_conversation_are_one_run_even_if_an_ask_is_repeated(read, outline):
    def exchange(id, reply):
        attributes = {"input.messages": TURNS[:1], "output.messages": [turn("assistant", reply)]}
        return span(id, {"conversation.id": "chat", **attributes}, trace=f"t{id}")

    [run] = read(otlp(exchange(1, "One."), exchange(2, "Two.")))
    assert (run.id, outline(run)) == ("chat", [ASK, DONE, ASK, "assistant: Two."])


def test_a_result_that_only_the_next_request_holds_is_kept(read, outline):
    first = {"input.messages": TURNS[:1], "output.messages": TURNS[1:2]}
    [run] = read(otlp(span(1, first), span(2, {"input.messages": TURNS[:3]})))
    assert outline(run) == [ASK, CALL, "c1: a.txt"]


def test_jaeger_spans_with_numbered_attributes_are_read(read, outline):
    fields = {"prompt.0.role": "user", "prompt.0.content": "Hi.", "completion.0.tool_calls.0.name": "ls"}
    tags = [{"key": f"gen_ai.{key}", "value": value} for key, value in fields.items()]
    [run] = read(
        {"data": [{"spans": [{"traceID": "t", "spanID": "1", "startTime": 1772366400 * 10**6, "tags": tags}]}]}
    )
    assert (outline(run), run.messages[0]["timestamp"]) == (["user: Hi.", "assistant: call_1=ls{}"], NOON)
