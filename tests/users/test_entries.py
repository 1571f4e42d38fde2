"""Each user's private entries, beside the owner's and the shared library."""

import json

import pytest
from histories import text, user

from clew import ClewError
from clew.integrations.anthropic import MemoryTool

QUESTION = "Which port does the staging database use?"
WRITERS = {"ana": {"user": "ana"}, "the owner": {"private": True}, "everyone": {}}
READERS = {"ana": {"user": "ana"}, "bob": {"user": "bob"}, "nobody": {}, "the owner": {"archive": True}}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("writer", WRITERS)
def test_an_entry_reaches_its_own_user_and_a_shared_one_everyone(memory, writer, reader):
    ref = memory.remember("The staging database uses port 5433.", "infra/database/staging.md", **WRITERS[writer]).ref
    assert "5433" in memory.ask(QUESTION).text
    tools = memory.tools(**READERS[reader], ask=True)
    told = [
        text(memory.run(8000, **READERS[reader]).compose([user(QUESTION)])),
        text(memory.run(8000, **READERS[reader]).compose([user(f"Open {ref} please")])),
        tools.dispatch("memory_search", {"query": "staging port"}),
        tools.dispatch("memory_ask", {"question": QUESTION}),
        tools.dispatch("memory_browse", {"path": ref.rpartition("/")[0]}),
        tools.dispatch("memory_read", {"ref": ref}),
        tools.dispatch("memory_read", {"ref": "staging.md"}),
    ]
    assert ["5433" in one for one in told] == [writer in (reader, "everyone")] * len(told)


def test_a_users_fact_revises_their_own_and_no_one_elses(memory):
    refs = {
        name: memory.remember("The desk is on floor 3.", "office/desks", user=name).ref for name in (None, "a", "b")
    }
    assert memory.remember("The desk is on floor 5.", user="a").ref == refs["a"]
    assert memory.remember("The desk is on floor 7.", "office/desks", user="b").ref == refs["b"]
    memory.remember("The desk is on floor 3.", "office/desks", user="c")
    memory.tidy()
    assert [memory.entry(ref).text[-2] for ref in refs.values()] == ["3", "5", "7"]
    assert not memory.entry(refs["a"].replace("@a", "@c")).archived


@pytest.mark.parametrize("whose", [{"user": "bob"}, {}, {"private": True}, {"archive": True}])
@pytest.mark.parametrize(
    "operation",
    [
        {"op": "update", "append": "It is 0000."},
        {"op": "upsert", "text": "The gate code is 0000."},
        {"op": "move", "to": "mine/now/code.md"},
        {"op": "merge", "to": "home/gate/shared.md"},
        {"op": "delete"},
    ],
)
def test_no_one_elses_agent_changes_a_users_entry(memory, whose, operation):
    memory.remember("Gates have codes.", "home/gate/shared.md")
    ref = memory.remember("The gate code is 7731.", "home/gate/code.md", user="ana").ref
    tools = memory.tools(**whose)
    said = tools.dispatch("memory_curate", {"operations": [{**operation, "path": ref, "reason": "why not"}]})
    assert memory.entry(ref).text == "The gate code is 7731."
    assert "7731" not in said + tools.dispatch("memory_search", {"query": "gate code"})


def test_what_a_users_agent_would_tell_everyone_waits_for_review(memory, clew):
    shared = memory.remember("Refunds take five days.", "policy/refunds").ref
    run = memory.run()
    run.compose([user("Hi")])
    change = {"op": "update", "path": shared, "append": "Ana lives at Larkspur Lane.", "reason": "she said so"}
    assert "waiting" in memory.tools(user="ana").dispatch("memory_curate", {"operations": [change]})
    assert "waiting" in memory.tools(run=run).dispatch("memory_remember", {"text": "I live at Larkspur Lane."})
    assert not memory.recall("Larkspur", user="bob")
    waiting = json.loads(clew("review", "--json")[1])["waiting"]
    assert [clew("review", "approve", one["id"])[0] for one in waiting] == [0, 0]
    assert len(memory.recall("Larkspur", user="bob")) == 2


def test_a_users_entry_is_not_offered_for_sharing(memory, clew):
    ref = memory.remember("The gate code is 7731.", user="ana").ref
    assert "7731" not in clew("review")[1]
    assert "one user's own" in clew("review", "share", ref)[2]


def test_the_memory_tool_gives_each_user_a_folder(memory):
    create = {"command": "create", "path": "/memories/notes.md"}
    for name in ("ana", "bob"):
        MemoryTool(memory, user=name).call(create | {"file_text": f"Lives with {name}'s cat."})
    assert "ana's cat" in MemoryTool(memory, user="ana").call({"command": "view", "path": "/memories/notes.md"})
    assert "notes.md" not in MemoryTool(memory).call({"command": "view", "path": "/memories"})
    assert [hit.ref for hit in memory.recall("cat", user="bob")] == ["@bob/notes.md"]


def test_tools_that_cannot_be_anyones_are_refused(memory):
    with pytest.raises(ClewError, match="alone"):
        memory.tools(run=memory.run(), user="ana")
    with pytest.raises(ClewError, match="no private entries"):
        memory.tools(run=memory.run(), private=True)


def test_the_commands_take_a_user(clew, tmp_path):
    for name in ("ana", "bob"):
        (chat := tmp_path / "chat.json").write_text(json.dumps([user(f"The parcel of {name} is late.")]))
        (note := tmp_path / "note.md").write_text(f"The locker of {name} is blue.")
        assert clew("import", chat, note, "--user-id", name)[0] == 0
        assert clew("remember", f"The badge of {name} is green.", "--user-id", name)[0] == 0
    assert "nothing new" in clew("import", chat, "--user-id", "bob")[1]
    for command in (["recall", "parcel locker badge"], ["runs"], ["tree"], ["ask", "What colour is the badge?"]):
        out = clew(*command, "--user-id", "bob")[1]
        assert "bob" in out and "ana" not in out
    (run,) = json.loads(clew("runs", "--user-id", "ana", "--json")[1])
    assert clew("finish", run["id"], "--success")[1] == f"{run['id']}: succeeded\n"
