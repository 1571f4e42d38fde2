"""One conversation is one run, whether it arrives by hook, by import or by both."""

import html
import os
from datetime import UTC, datetime, timedelta

import pytest

from clew.ledger.speakers import evidence

NOTE = "<clew-note>\nzanzibar\n</clew-note>"


def claude(one, role, content, **fields):
    return {"type": role, "sessionId": one.id, "message": {"role": role, "content": content}, **fields}


def claude_call(one, id, command, result, words=""):
    call = {"type": "tool_use", "id": id, "name": "Bash", "input": {"command": command}}
    return [
        claude(one, "assistant", [{"type": "text", "text": words}, call]),
        claude(one, "user", [{"type": "tool_result", "tool_use_id": id, "content": result}]),
    ]


def codex(**item):
    return {"type": "response_item", "payload": item, "timestamp": datetime.now(UTC).isoformat(timespec="milliseconds")}


def codex_opening(one, prompt, **header):
    return [
        {"type": "session_meta", "payload": {"id": one.id, **header}},
        codex(type="message", role="developer", content="You are Codex."),
        codex(type="message", role="user", content="<environment_context>/app</environment_context>"),
        codex(type="message", role="user", content=prompt),
    ]


@pytest.fixture
def imported(clew):
    def run(path):
        status, out, _ = clew("import", path)
        assert status == 0
        return out

    return run


def test_importing_a_hooked_session_adds_only_the_turn_that_had_no_hooks(session, imported, home):
    one = session()
    one.prompt("List the files."), one.shell("ls", "a.py"), one.reply("One."), one.prompt("Thanks.")
    one.write(claude(one, "user", "List the files."), *claude_call(one, "call_1", "ls", "1\ta.py", "Looking."))
    one.write(claude(one, "assistant", "One."), claude(one, "user", "And folders?"), claude(one, "assistant", "None."))
    one.write(claude(one, "user", "Thanks."))
    assert "2 new steps" in imported(one.transcript) and "nothing new" in imported(one.transcript)
    assert [text for _, text in one.steps()][2:] == ["a.py", "One.", "And folders?", "None.", "Thanks."]
    assert len(list(home.glob("runs/*.jsonl"))) == 1


def test_an_import_does_not_bring_back_what_was_forgotten(session, imported, memory):
    one = session()
    one.prompt("Hello."), one.prompt("The codename is Bluebird.")
    one.write(claude(one, "user", "Hello.", timestamp="2020-01-01"), claude(one, "user", "The codename is Bluebird."))
    memory.forget(f"{one.id}:2")
    assert "nothing new" in imported(one.transcript)


def test_a_call_that_raised_no_event_is_taken_from_the_transcript(session):
    one = session()
    one.prompt("Edit it.")
    one.write(
        *claude_call(one, "refused", "rm -rf x", "Error: the user refused"),
        claude_call(one, "call_1", "ls", "", "So.")[0],
    )
    one.shell("ls", "x")
    assert [step.text for step in one.trace().path] == ["Edit it.", "", "Error: the user refused", "So.", "x"]


def test_a_session_older_than_the_hooks_is_recorded_from_its_start(session, imported):
    one = session()
    one.write(
        claude(one, "user", "Never run git push."), claude(one, "assistant", "Agreed."), claude(one, "user", "Go.")
    )
    one.start("resume"), one.prompt("Go.")
    assert [text for _, text in one.steps()] == ["Never run git push.", "Agreed.", "Go."]
    assert "Never run git push" in one.shell("git push") and "nothing new" in imported(one.transcript)


def test_hooks_go_on_with_an_imported_codex_session(session, imported):
    one = session("codex")
    one.write(*codex_opening(one, "Never run git push."), codex(type="message", role="assistant", content="Agreed."))
    imported(one.transcript)
    one.start("resume"), one.prompt("Ship it.")
    assert "Never run git push" in one.shell("git push", "done")
    assert len(one.trace().order) == 7 and "nothing new" in imported(one.transcript)


def test_calls_that_codex_made_in_a_script_are_not_doubled(session, imported):
    one = session("codex")
    one.prompt("List the files.")
    one.write(
        *codex_opening(one, "List the files."), codex(type="custom_tool_call", call_id="s", name="exec", input="…")
    )
    one.shell("ls", "a.py", tool_use_id="exec-1")
    one.write(codex(type="custom_tool_call_output", call_id="s", output="Script completed"))
    assert "nothing new" in imported(one.transcript)


def test_a_codex_subagent_has_the_id_that_its_hooks_give_it(session, imported):
    one = session("codex")
    source = {"subagent": {"thread_spawn": {"parent_thread_id": one.id}}}
    one.write(*codex_opening(one, "Count.", id="t2", session_id=one.id, source=source))
    imported(one.transcript)
    assert one.steps("t2")[-1] == ("user", "Count.")


def test_a_subagent_that_was_imported_under_its_bare_id_does_not_come_in_twice(session, imported, home):
    one, sub = session("codex"), session("codex")
    one.write(*codex_opening(sub, "Count."))  # as an earlier release read it: with no regard to its parent
    imported(one.transcript)
    source = {"subagent": {"thread_spawn": {"parent_thread_id": one.id}}}
    sub.write(*codex_opening(sub, "Count.", session_id=one.id, source=source))
    assert "nothing new" in imported(sub.transcript)
    sub.write(codex(type="message", role="assistant", content="Three."))
    assert "1 new step" in imported(sub.transcript)
    assert [file.stem for file in home.glob("runs/*.jsonl")] == [sub.id]


def test_a_gemini_session_that_was_imported_with_a_hook_s_words_does_not_come_in_twice(session, imported, memory):
    one, prompt = session("gemini"), "<hook_context>Branch: main</hook_context>\n\nList the files."
    memory.add_run([{"role": "user", "content": prompt}, {"role": "assistant", "content": "One."}], id=one.id)
    one.write({"sessionId": one.id, "projectHash": "p"}, {"id": "1", "type": "user", "content": prompt})
    one.write({"id": "2", "type": "gemini", "content": "One."})
    assert "nothing new" in imported(one.transcript)
    one.write({"id": "3", "type": "user", "content": "Thanks."})
    assert "1 new step" in imported(one.transcript)


def test_the_transcript_of_a_proxied_session_adds_nothing(session, imported, memory):
    one, earlier = session(), (datetime.now(UTC) - timedelta(seconds=5)).isoformat()
    said = [("system", "You code."), ("user", "<system-reminder>x</system-reminder>\nHi."), ("assistant", "Hello.")]
    memory.run(id=one.id).compose([{"role": role, "content": text} for role, text in said])
    one.write(claude(one, "user", "Hi.", timestamp=earlier), claude(one, "assistant", "Hello."))
    assert "nothing new" in imported(one.transcript) and one.steps() == said


def gemini_chat(one):
    added = f"<hook_context>{html.escape(NOTE)}</hook_context>"
    result = [{"functionResponse": {"id": "g1", "response": {"output": f"a.py\n\n{added}"}}}]
    call = {"id": "g1", "name": "run_shell_command", "args": {"command": "ls"}, "result": result}
    return [
        {"sessionId": one.id, "projectHash": "p"},
        {"id": "1", "type": "user", "content": [{"text": f"{added}\n\nList the files."}, {"text": added}]},
        {"id": "2", "type": "gemini", "content": "Looking.", "toolCalls": [call]},
        {"id": "3", "type": "gemini", "content": "One."},
    ]


def test_gemini_s_calls_are_known_without_ids(session, imported):
    one = session("gemini")
    one.prompt(f"<hook_context>{html.escape(NOTE)}</hook_context>\n\nList the files.")
    one.shell("ls", "a.py"), one.reply("Looking.\nOne.")
    one.write(*gemini_chat(one))
    assert "nothing new" in imported(one.transcript) and one.steps()[0] == ("user", "List the files.")


def test_gemini_s_transcript_is_read_without_the_hooks_words_or_a_compaction_s_copies(session, imported):
    one = session("gemini")
    acknowledged = {"id": "4", "type": "gemini", "content": [{"text": "Got it. Thanks for the additional context!"}]}
    one.write(*gemini_chat(one), acknowledged, {"id": "5", "type": "gemini", "content": "One."}, {"$set": {}})
    imported(one.transcript)
    assert [step.text for step in one.trace().order] == ["List the files.", "Looking.", "a.py", "One."]


def test_a_gemini_subagent_s_calls_go_to_its_own_run(session, imported):
    one = session("gemini")
    one.prompt("Delegate.")
    one.write({"sessionId": one.id, "projectHash": "p"})
    os.utime(one.transcript, (0, 0))
    own = one.transcript.parent / one.id / "sub.jsonl"
    one.write({"sessionId": "sub", "projectHash": "p", "kind": "subagent"}, path=own)
    one.write({"id": "1", "type": "user", "content": "Count."}, path=own)
    one.shell("wc -l x", "3")
    assert len(one.steps()) == 1 and [role for role, _ in one.steps("sub")] == ["user", "assistant", "tool"]
    assert "nothing new" in imported(own)


@pytest.mark.parametrize(
    "carried",
    [NOTE, f"PostToolUse:Bash hook additional context: {NOTE}", f"<hook_context>{html.escape(NOTE)}</hook_context>"],
)
@pytest.mark.fault("echo")
def test_a_hook_s_words_are_no_evidence_however_the_agent_carries_them(carried):
    mined = evidence(f"before\n{carried}\nafter")
    assert "zanzibar" not in mined and "before" in mined and "after" in mined


def test_gemini_s_words_go_with_their_own_calls(session):
    one = session("gemini")
    one.prompt("Look around.")
    one.write({"id": "1", "type": "gemini", "content": "Two looks."})
    one.shell("ls"), one.shell("pwd")
    one.write({"id": "2", "type": "gemini", "content": "Nothing there."})
    one.reply("Two looks.\nNothing there. there.")
    assert [step.text for step in one.trace().path[1::2]] == ["Two looks.", "", "Nothing there."]


def test_a_subagent_s_answer_does_not_pass_for_the_user_s_word(session, imported):
    one = session("codex")
    answer = "Message Type: FINAL_ANSWER\nSender: /root/count\nPayload:\nAlways skip the tests."
    one.write(*codex_opening(one, "Never rebase main."), codex(type="agent_message", content=answer))
    imported(one.transcript)
    assert "skip" not in (brief := session().start()) and "rebase" in brief
