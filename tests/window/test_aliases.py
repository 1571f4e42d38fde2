"""A long run id is shown by a short alias, which opens wherever the id does."""

import json
import re

import pytest

from clew.store.refs import alias, short

SESSION = "01a2ae96-07e5-7362-a0b7-f9949b417095"
TOLD = [{"role": "user", "content": "The codename is Bluebird."}, {"role": "assistant", "content": "Noted."}]


@pytest.fixture(params=[SESSION, f"{SESSION}.{SESSION}", "Nightly run / trial 7 of the parser"])
def run(request, memory):
    return memory.add_run(TOLD, id=request.param)


def call(name, result="", **arguments):
    made = {"id": "c", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "user", "content": "Go on."},
        {"role": "assistant", "content": "", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "c", "content": result},
    ]


def test_ids_that_differ_anywhere_have_different_aliases_and_short_ones_have_none():
    assert len({alias(id) for id in (SESSION, f"1{SESSION[1:]}", f"{SESSION[:-1]}6", f"{SESSION}.a")}) == 4
    assert [short(ref) for ref in ("rupopoda:7", f"notes/{SESSION}.md")] == ["rupopoda:7", f"notes/{SESSION}.md"]


def test_a_ledger_holds_as_much_under_a_long_id_as_under_a_short_one(memory):
    messages = [{"role": "user", "content": "Tidy up."}]
    for number in range(80):
        messages += [{"role": "assistant", "content": "Fine. " * 20}, {"role": "user", "content": f"Add job {number}."}]

    def ledger(id):
        view = memory.run(window=2000, id=id, archive=False).compose(messages)
        return next(one["content"] for one in view if one["content"].startswith("<clew-ledger>"))

    long, brief = ledger(SESSION), ledger("tenletters")
    assert long.count(f"[{alias(SESSION)}:") > 10 and long.replace(alias(SESSION), "tenletters") == brief


def test_an_alias_opens_in_commands_and_tools(run, memory, clew):
    name, tools = alias(run), memory.tools(archive=True)
    for ref in (name, f"{name}:1", f"{name}:1#L1"):
        assert "Bluebird" in clew("show", ref)[1] and "Bluebird" in tools.dispatch("memory_read", {"ref": ref})
    assert "Bluebird" in clew("export", name)[1] and run in clew("finish", name)[1]
    assert memory.recall("codename", run=name)[0].ref == f"{run}:1" and memory.recall(f"{name}:2")[0].text == "Noted."


def test_an_alias_opens_in_a_note(run, memory):
    view = memory.run(archive=True).compose([{"role": "user", "content": f"Open [{alias(run)}:2]."}])
    assert re.findall(r"\[(\S+)\] from you, opened:\n> Noted", view[-1]["content"]) == [f"{alias(run)}:2"]


def test_a_source_is_stored_whole_and_is_forgotten_by_its_alias(run, memory):
    entry = memory.remember("The codename is Bluebird.", "project/names", sources=[f"{alias(run)}:1", f"{run}:1"]).ref
    assert [source.ref for source in memory.entry(entry).sources] == [f"{run}:1"]
    assert memory.forget(f"{alias(run)}:1").ref == f"{run}:1"
    assert not memory.entry(entry).sources and not memory.recall("Bluebird", kind="user")


@pytest.mark.parametrize(
    ("tool", "argument", "is_opened"),
    [
        ("memory_read", "{}", False),
        ("mcp__clew__show", "{}", False),
        ("mcp_clew_show", "{}", False),
        ("show", "{}", False),
        ("bash", "clew show {}", False),
        ("exec", "text(await tools.mcp__clew__show(`{}`))", False),
        ("bash", "echo {}", True),
    ],
)
def test_what_a_tool_of_memory_s_has_opened_is_not_opened_again(memory, tool, argument, is_opened):
    memory.add_run(TOLD, id=SESSION)
    entry = memory.remember("Staging uses port 5433.", "infra/database").ref
    for ref, words in ((f"{alias(SESSION)}:1", "Bluebird"), (entry, "uses port")):
        view = memory.run(archive=True).compose(call(tool, ref=argument.format(ref)))
        assert (words in json.dumps(view)) is is_opened
