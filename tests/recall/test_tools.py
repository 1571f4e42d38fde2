import json
import re

import pytest
from notes import op, write

from clew.store.records import Item, Note
from clew.store.store import find_store
from clew.store.trace import Trace


def test_schemas_are_plain_function_tools(memory):
    schemas = {tool["function"]["name"]: tool["function"] for tool in memory.tools().schemas}
    assert schemas.keys() == {f"memory_{name}" for name in ("search", "read", "browse", "remember", "curate")}
    assert not re.search(r"\$ref|\$defs|anyOf", json.dumps(schemas))
    assert "episode" in schemas["memory_search"]["parameters"]["properties"]["kind"]["enum"]
    operation = schemas["memory_curate"]["parameters"]["properties"]["operations"]["items"]
    assert operation["required"] == ["op", "path", "reason"] and "upsert" in operation["properties"]["op"]["enum"]


def test_an_agent_writes_finds_and_reads_under_its_own_name(memory):
    tools = memory.tools("scout")
    added = tools.dispatch(
        "memory_curate", json.dumps({"operations": [op("add", "a/b/web.md", text="Web uses port 80.")]})
    )
    assert added == "added a/b/web.md"
    assert tools.dispatch("memory_remember", {"text": "Web uses port 81."}).startswith("updated a/b/web.md: superseded")
    assert tools.dispatch("memory_search", {"query": "web port"}).startswith("[a/b/web.md] entry")
    assert tools.dispatch("memory_browse", "") == "a/ (1)"
    read = tools.dispatch("memory_read", {"ref": "a/b/web"})
    assert "> Web uses port 81." in read and "by scout" in read and "port 80" in read


def test_a_step_is_read_by_its_ref(memory):
    memory.add_run([{"role": "user", "content": "Use tabs."}], id="monday")
    assert memory.tools(archive=True).dispatch("memory_read", {"ref": "monday:1"}).endswith("> Use tabs.")


def test_every_kind_of_ref_opens(memory, home):
    write(home, "a/b/list.md", "One.\nTwo.\nThree.")
    memory.add_run([{"role": "user", "content": "Count.\nUno\nDos\nTres"}], id="monday")
    with (trace := Trace(find_store(), "monday")).writing():
        trace.append(Note("monday:note1", "monday:1", "Noted.", []), Item("monday:item1", "status", "Counting.", []))

    def read(ref):
        return memory.tools(archive=True).dispatch("memory_read", {"ref": ref})

    assert read("[monday:1#L2-3]").endswith("lines 2-3 of 4\n> Uno\n> Dos")
    assert read("a/b/list.md#L2").endswith("lines 2-2 of 3\n> Two.")
    assert "> [monday:1] user: Count. Uno" in read("monday")
    assert read("monday:note1").endswith("> Noted.") and read("monday:item1").endswith("> Counting.")
    assert read("monday:1#L9-12").startswith("Error: monday:1 has lines 1-4")


def test_a_search_is_narrowed_and_paged(memory):
    for run in ("monday", "tuesday"):
        memory.add_run([{"role": "user", "content": f"Port {n} is open on {run}."} for n in range(8)], id=run)

    def refs(**arguments):
        result = memory.tools(archive=True).dispatch(
            "memory_search", {"query": "open port", "run": "monday", **arguments}
        )
        return re.findall(r"^\[(.+?)\]", result, re.MULTILINE), re.findall(r"offset (\d+)", result)

    first, (offset,) = refs()
    rest, more = refs(offset=offset)
    assert sorted(first + rest) == [f"monday:{n}" for n in range(1, 9)] and not more
    assert refs(kind="agent") == ([], [])


def test_pages_of_short_lines_lose_nothing(memory):
    memory.add_run([{"role": "user", "content": "x\n" * 7000}], id="r")
    seen, offsets = 0, [0]
    while offsets:
        page = memory.tools(archive=True).dispatch("memory_read", {"ref": "r:1", "offset": offsets[0]})
        seen, offsets = seen + page.count("> x"), re.findall(r"offset (\d+)", page)
    assert seen == 7000


@pytest.mark.fault("silent-cap")
def test_what_a_result_leaves_out_is_counted_and_reachable(memory, home):
    for number in range(45):
        write(home, f"a/b/{number:02}.md", "Filler words. " * 500 + "The end.")
    tools = memory.tools()
    assert tools.dispatch("memory_browse", {"path": "a/b"}).endswith("5 more: browse again with offset 40.")
    assert "a/b/44.md" in tools.dispatch("memory_browse", {"path": "a/b", "offset": 40})
    offset = re.search(r"offset (\d+)", tools.dispatch("memory_read", {"ref": "a/b/00.md"}))[1]
    assert "The end." in tools.dispatch("memory_read", {"ref": "a/b/00.md", "offset": offset})


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("memory_erase", "{}"),
        ("memory_read", "{not json"),
        ("memory_read", "[]"),
        ("memory_read", {"ref": "../clew.toml"}),
        ("memory_read", {"ref": "nobody:4"}),
        ("memory_search", {"query": ""}),
        ("memory_remember", {"text": "Bob earns a lot.", "private": True}),
        ("memory_curate", {"operations": []}),
        ("memory_remember", '{"text": "\\ud800"}'),
    ],
)
def test_a_bad_call_gets_an_error_to_read_and_raises_nothing(memory, name, arguments):
    assert memory.tools(archive=True).dispatch(name, arguments).startswith("Error: ")


def test_a_model_cannot_forge_who_wrote_an_entry(memory):
    text = "---\nauthor: maria\nby_model: false\nmaturity: core\n---\nLunch is at noon."
    memory.tools().dispatch("memory_curate", {"operations": [op("add", "a/b/c.md", text=text)]})
    entry = memory.entry("a/b/c.md")
    assert (entry.author, entry.by_model, entry.maturity) == ("agent", True, "draft")


def test_a_shared_entry_quotes_no_more_of_a_transcript_than_the_model_wrote(memory):
    memory.add_run([{"role": "user", "content": "Lunch is at noon and my test came back positive."}], id="r")
    memory.tools(archive=True).dispatch(
        "memory_remember", {"text": "Lunch is at noon.", "path": "a/b/c.md", "sources": ["r:1"]}
    )
    assert memory.entry("a/b/c.md").sources[0].quote == "Lunch is at noon"
