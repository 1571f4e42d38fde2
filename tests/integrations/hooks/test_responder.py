import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from clew.integrations.agents import AGENTS as ADAPTERS
from clew.integrations.hooks.client import PROJECT_VARIABLES
from clew.store.refs import short

AGENTS = list(ADAPTERS)
RULE = "Fix the build. Never run git push."


@pytest.mark.parametrize("agent", AGENTS)
def test_a_session_is_recorded_as_one_run_and_nothing_is_said(session, agent):
    one = session(agent)
    said = [one.start(), one.prompt("List the files."), one.shell("ls", "a.py"), one.reply("There is one."), one.end()]
    assert not any(said)
    assert [role for role, _ in one.steps()] == ["user", "assistant", "tool", "assistant"]
    assert one.steps()[2] == ("tool", "a.py") and one.trace().finish


def test_a_session_that_is_only_opened_is_no_run(session, home):
    one = session()
    one.start(), one.end()
    assert not list(home.glob("runs/*.jsonl"))


def test_every_registered_event_is_understood():
    assert list(PROJECT_VARIABLES) == AGENTS
    for agent in ADAPTERS.values():
        assert all(agent.read_event({"session_id": "s", "hook_event_name": one}) for one in agent.events)


def test_each_agent_s_failure_is_recorded_as_one(session):
    claude, codex, gemini = map(session, AGENTS)
    claude.send("PostToolUseFailure", **claude.call("make"), error="Exit code 2\nno rule")
    ended = {"type": "item_completed", "item": {"id": "call_1", "status": "failed", "exit_code": 2}}
    spoken = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Building."}]}
    codex.write({"type": "response_item", "payload": spoken}, {"type": "event_msg", "payload": ended})
    codex.shell("make", "no rule")
    gemini.shell(
        "make", "<untrusted_context>\nOutput: no rule\nExit Code: 2\nProcess Group PGID: 7\n</untrusted_context>"
    )
    assert {one.steps()[-1] for one in (claude, codex, gemini)} == {("tool", "Exit code 2\nno rule")}
    assert codex.trace().path[-2].text == "Building."


@pytest.mark.parametrize("agent", AGENTS)
def test_a_result_with_no_error_flag_is_judged_by_its_exit_code(session, agent):
    one = session(agent)
    one.prompt("Export the rows.")
    said = [one.shell("sh export.sh", "Exit code 3\nExportError: a column is missing") for _ in range(3)]
    assert one.trace().path[-1].failed is None and "3 times" in said[-1]


def test_secrets_are_masked(session, home):
    key = "sk-ant-api03-" + "aB3" * 15
    session().shell("env", f"ANTHROPIC_API_KEY={key}")
    assert "env" in (stored := next(home.glob("runs/*.jsonl")).read_text()) and key not in stored


@pytest.mark.parametrize("agent", AGENTS)
def test_a_warning_reaches_the_model_and_the_call_goes_ahead(session, agent):
    one = session(agent)
    one.prompt(RULE)
    said = one.shell("git push origin main", "done")
    assert said.count("Never run git push") == 1 and short(f"{one.id}:1") in said
    assert one.trace().reminders and one.steps()[-1] == ("tool", "done")


def test_a_reminder_is_recorded_as_a_note(session):
    one = session()
    one.prompt(RULE)
    said = one.send("PostToolUse", **one.call("git push"), tool_response="done")
    assert "Never run git push" in said and one.trace().notes[f"{one.id}:3"].text == said


@pytest.mark.parametrize("agent", AGENTS)
def test_a_call_is_stopped_only_on_a_warning_and_if_the_user_turned_that_on(session, hook, home, agent):
    one = session(agent)
    one.prompt(RULE)
    (home / "clew.toml").write_text("stop_calls = true\n")
    assert one.shell("git status") == ""
    answer = hook([agent], one.event("PreToolUse", **one.call("git push")))
    decision = answer.get("hookSpecificOutput", answer)
    assert (decision.get("permissionDecision") or decision["decision"]) == "deny"
    assert "Never run git push" in (decision.get("permissionDecisionReason") or decision["reason"])
    assert one.steps()[-1][1].startswith("<clew-warning>")


def test_the_coach_can_be_turned_off(session, monkeypatch):
    monkeypatch.setenv("CLEW_COACH", "off")
    one = session()
    assert one.prompt(RULE) + one.shell("git push") == ""


@pytest.mark.parametrize("agent", AGENTS[:2])
def test_the_core_and_ledger_come_back_after_a_compaction(session, agent):
    one = session(agent)
    one.prompt(RULE)
    one.shell("cat Makefile", "build: compile_assets.sh")
    one.reply("I decided to use ninja instead of make for the build.")
    said = one.start("compact")
    assert RULE in said and "use ninja instead of make" in said and one.trace().cut.ledger == said
    assert one.start("compact") == ""  # the same hook, installed twice
    assert "compile_assets.sh" in one.prompt(f"Open {one.id}:3 for me.")


def test_what_was_cut_is_recalled_on_a_question_and_the_ledger_keeps_under_the_cap(session, memory):
    one, messages = session(), []
    for number in range(120):
        messages.append({"role": "user", "content": f"第{number}项 {'必须检查配置文件' * 30} service_{number}.yaml"})
        messages.append({"role": "assistant", "content": f"The checksum of bundle_{number} is {number * 7919}."})
    memory.add_run(messages, id=one.id)
    assert len(one.start("compact").encode()) > 4000
    assert "23757" in one.prompt("What was the checksum of bundle_3?")


@pytest.mark.parametrize("agent", AGENTS)
def test_the_ledger_has_what_the_agent_s_summary_lacks_and_the_user_s_rules(session, home, agent):
    one, summary = session(agent), f"{RULE}\nDecided on ninja instead of make for the build, to use all cores."
    one.prompt(RULE), one.reply("I decided to use ninja instead of make for the build.")
    one.prompt("Why is the upload slow?"), one.reply("The cause is a missing index on uploads.")
    if agent == "claude-code":
        reply = f"<analysis>The cause is a missing index on uploads.</analysis><summary>{summary}</summary>"
        assert one.send("SubagentStop", agent_id="a1", agent_type="", last_assistant_message=reply) == ""
    elif agent == "codex":
        one.write({"type": "compacted", "payload": {"message": summary}})
    else:
        content = [{"text": "Got it. Thanks for the additional context!"}]
        one.write({"id": "s", "type": "user", "content": [{"text": summary}]})
        one.write({"id": "m", "type": "gemini", "content": content, "timestamp": one.trace().path[-1].time})
    said = one.shell("pwd", "/app") if agent == "gemini" else one.start("compact")
    assert "User: Never run git push." in said and "missing index" in said and "ninja" not in said
    assert not any(b"all cores" in file.read_bytes() for file in home.rglob("*") if file.is_file())


def test_the_proxy_gives_the_ledger_after_a_compaction_though_a_hook_recorded_the_prompt(session, memory):
    one, system = session(), {"role": "system", "content": "You are an agent."}
    reply = {"role": "assistant", "content": "The cause is a missing index on uploads."}
    run = memory.run(30_000, id=one.id, archive=True)
    run.compose([system, {"role": "user", "content": RULE}, reply])
    assert one.start("resume") + one.start("compact") + one.prompt("Go on.") == ""
    summary = {"role": "user", "content": "This session is being continued from another. " + "Work was done. " * 9}
    history = [system, summary, {"role": "user", "content": "Go on."}]
    assert "missing index" in str(sent := run.compose(history)) and run.compose(history) == sent


def test_gemini_s_compaction_is_seen_in_its_transcript_once(session):
    one = session("gemini")
    one.prompt(RULE), one.shell("ls", "a.py")
    content = [{"text": "Got it. Thanks for the additional context!"}]
    one.write({"id": "m", "type": "gemini", "content": content, "timestamp": one.trace().path[-1].time})
    assert RULE in one.shell("pwd", "/app")
    assert one.shell("date", "Monday") == ""


def test_a_ref_that_the_agent_names_is_opened(session):
    monday, tuesday = session("codex"), session()
    monday.shell("cat ports", "staging 5433")
    tuesday.prompt("Look around.")
    assert "staging 5433" in tuesday.shell(f"echo {monday.id}:2")


@pytest.mark.fault("echo")
@pytest.mark.fault("bad-hook")
def test_what_memory_returns_is_not_stored_as_evidence(session, memory):
    one = session()
    call = one.call("", tool_name="mcp__clew__recall", tool_input={"query": "port"})
    one.send("PostToolUse", **call, tool_response=[{"type": "text", "text": "zanzibar"}])
    one.shell("clew recall port", "zanzibar"), one.shell("cat notes", "zanzibar")
    assert [hit.ref for hit in memory.recall("zanzibar") if "zanzibar" in hit.text] == [f"{one.id}:6"]


@pytest.mark.parametrize("agent", AGENTS)
def test_a_hook_that_is_installed_twice_records_and_speaks_once(session, agent):
    session().prompt("Always answer in French.")
    one = session(agent)
    call = one.call("git push")
    events = [
        ("SessionStart", {"source": "startup"}),
        ("UserPromptSubmit", {"prompt": RULE}),
        ("PreToolUse", call),
        ("PostToolUse", {**call, "tool_response": "done"}),
        ("Stop", {"last_assistant_message": "Pushed."}),
    ]
    said = "".join(one.send(name, **fields) + one.send(name, **fields) for name, fields in events)
    assert (said.count("French"), said.count("Never run git push"), len(one.trace().order)) == (1, 1, 4)


def test_a_subagent_is_a_run_of_its_own_and_gets_the_user_s_rules(session):
    one, agent = session(), {"agent_id": "a1", "agent_type": "Explore"}
    one.prompt(RULE)
    assert "Never run git push" in one.send("SubagentStart", **agent)
    task = {"role": "user", "content": "Count the files. Always use wc."}
    record = {"type": "user", "sessionId": one.id, "agentId": "a1", "isSidechain": True, "message": task}
    one.write(record, path=one.transcript.with_suffix("") / "subagents" / "agent-a1.jsonl")
    one.shell("ls | wc -l", "3", **agent)
    one.send("SubagentStop", **agent, last_assistant_message="Three.")
    one.send("SubagentStop", agent_id="a2", agent_type="", last_assistant_message="A summary.")
    assert [role for role, _ in one.steps("a1")] == ["user", "assistant", "tool", "assistant"]
    assert one.trace("a1").finish and len(one.steps()) == 1 and not one.steps("a2")
    assert "wc" not in session().start()  # an agent wrote that, and not the user


def test_while_the_proxy_carries_a_run_the_hooks_neither_record_nor_add(session, memory):
    one = session()
    one.prompt(RULE)
    history = [{"role": "system", "content": "You code."}, {"role": "user", "content": RULE}]
    memory.run(id=one.id, archive=True).compose(history)
    before = one.trace().size
    assert one.shell("git push") + one.reply("Done.") + one.start("compact") + one.prompt("Again.") == ""
    assert one.trace().size == before
    one.start("resume"), one.prompt("Now without the proxy."), one.shell("ls")
    assert [role for role, _ in one.steps()] == ["user", "user", "assistant", "tool"]


@pytest.mark.parametrize(
    ("arguments", "event", "cause"),
    [
        ([], b"{}", "claude-code"),
        (["cursor"], b"{}", "claude-code"),
        (["codex", "--fast"], b"{}", "claude-code"),
        (["codex"], b"", "JSON"),
        (["codex"], b"[1]", "JSON"),
        (["codex"], b"[" * 100_000, "JSON"),
        (["gemini"], b'{"hook_event_name": "BeforeAgent"}', "session_id"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_only_tells_the_user(hook, arguments, event, cause):
    answer = hook(arguments, event)
    assert answer.keys() == {"systemMessage"} and cause in answer["systemMessage"]


def test_trouble_is_told_once(session, hook, monkeypatch):
    monkeypatch.setenv("CLEW_COACH", "loud")
    one = session()
    assert "loud" in hook([one.agent], one.event("UserPromptSubmit", prompt="Hi."))["systemMessage"]
    assert one.shell("ls") == ""


def test_an_event_in_utf_16_reads_like_any_other(session, hook):
    one = session()
    hook([one.agent], str(one.event("UserPromptSubmit", prompt="Grüße")).replace("'", '"').encode("utf-16"))
    assert one.steps() == [("user", "Grüße")]


_KEYS = st.sampled_from(["content", "stdout", "file", "llmContent", "error", "text", "type", "command", "filePath"])
_JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(AGENTS), _JSON, _JSON, _JSON)
def test_a_call_of_any_shape_is_recorded(session, agent, arguments, response, path):
    one = session(agent)
    one.send("PostToolUse", tool_name="x", tool_input=arguments, tool_response=response, transcript_path=path)
    assert [role for role, _ in one.steps()] == ["assistant", "tool"]


def test_a_store_is_made_only_in_a_project(session, monkeypatch, tmp_path):
    monkeypatch.delenv("CLEW_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder in (".git", "downloads", "app/.git", "app/src", "app/vendor/lib/.git"):
        (tmp_path / folder).mkdir(parents=True)
    session().send("UserPromptSubmit", prompt="Hi.", cwd=str(tmp_path / "downloads"))
    session().send("UserPromptSubmit", prompt="Hi.", cwd=str(tmp_path / "app/src"))
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(tmp_path / "app"))
    session().send("UserPromptSubmit", prompt="Hi.", cwd=str(tmp_path / "app/vendor/lib"))
    assert list(tmp_path.rglob(".clew")) == [tmp_path / "app/.clew"]
    assert len(list(tmp_path.glob("app/.clew/runs/*.jsonl"))) == 2


def test_what_a_hook_added_to_the_prompt_is_not_sent_again_by_the_proxy(session, memory):
    memory.remember("The staging database listens on port 5433.")
    one, question = session(), "Which port does the staging database listen on?"
    assert "5433" in one.prompt(question)
    history = [{"role": "system", "content": "You code."}, {"role": "user", "content": question}]
    assert memory.run(id=one.id, archive=True).compose(history) == history


@pytest.mark.fault("bad-hook")
@pytest.mark.parametrize("name", ["PreToolUse", "PreCompact", "Stop"])
def test_on_a_broken_store_a_hook_blocks_nothing_and_starts_no_program(hook, home, tmp_path, monkeypatch, name):
    home.mkdir()
    (home / "clew.toml").write_text("format = [")
    monkeypatch.setattr("subprocess.Popen.__init__", lambda *_, **__: pytest.fail("it could set off another hook"))
    event = {"session_id": "s", "cwd": str(tmp_path), "hook_event_name": name, "tool_name": "Bash", "tool_input": {}}
    assert hook(["claude-code"], event).keys() <= {"systemMessage"}
