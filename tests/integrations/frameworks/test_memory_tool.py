import asyncio

import pytest
from anthropic import Anthropic, AsyncAnthropic
from anthropic.lib.tools import ToolError
from hypothesis import given, settings
from hypothesis import strategies as st
from standin import StandIn, calling

from clew import Memory
from clew.integrations.anthropic import AsyncMemoryTool, MemoryTool

SECRET = "sk-ant-api03-" + "a1B2c3D4" * 8
RUNBOOK = "# Deploys\n\nStaging uses port 5433.\nNever deploy on a Friday.\n"


class Claude:
    """Gives commands as the model does."""

    def __init__(self, memory, **options):
        self.tool = MemoryTool(memory, **options)

    def __call__(self, command, path, **arguments):
        return self.tool.call({"command": command, "path": f"/memories/{path}", **arguments})

    def rename(self, old, new):
        return self.tool.call({"command": "rename", "old_path": f"/memories/{old}", "new_path": f"/memories/{new}"})

    def text(self, path):
        return "\n".join(line.partition("\t")[2] for line in self("view", path).split("\n")[1:])

    def listing(self, path=""):
        return [row.partition("\t")[2].removeprefix("/memories/") for row in self("view", path).split("\n")[2:]]


@pytest.fixture
def claude(memory):
    return Claude(memory)


@pytest.fixture
def runbook(home):
    file = home / "library/ops/deploys.md"
    file.parent.mkdir(parents=True)
    file.write_text(RUNBOOK)
    return file


def test_an_empty_memory_is_no_error_and_viewing_it_makes_no_store(claude, home):
    assert claude.listing() == []
    assert not home.exists()


def test_names_that_differ_only_in_their_ending_are_different_files(claude):
    names = [
        "plan",
        "plan.md",
        "plan.txt",
        "plan.txt.md",
        "notes.xml",
        "README.md",
        "My Notes.JSON",
        "v1.2.md",
        "日記.md",
    ]
    for name in names:
        claude("create", name, file_text=f"This is {name}")
    assert claude.listing() == sorted(names)
    assert [claude.text(name) for name in names] == [f"This is {name}" for name in names]


def test_whatever_it_writes_it_views(tmp_path):
    pieces = st.sampled_from(["---\n", "title: x\n", "\n", " ", "\t", "a", "é", "<<<<<<< a\n", "...", "\ufeff", "\x0c"])
    with Memory(tmp_path / "other") as memory:
        claude = Claude(memory)

        @settings(max_examples=25)
        @given(st.lists(pieces, max_size=8).map("".join))
        def check(text):
            claude("create", "notes.md", file_text=text)
            assert claude.text("notes.md") == text

        check()


def test_edits_go_by_the_lines_that_it_sees(claude):
    claude("create", "progress.txt", file_text="\n[ ] parse\n[ ] load\n")
    claude("insert", "progress.txt", insert_line=2, insert_text="[ ] check\n")
    assert "     2\t[x] parse" in claude("str_replace", "progress.txt", old_str="[ ] parse", new_str="[x] parse")
    claude("str_replace", "progress.txt", old_str="[ ] load\n")
    assert claude.text("progress.txt") == "\n[x] parse\n[ ] check\n"
    assert claude("view", "progress.txt", view_range=[3, 3]).endswith(":\n     3\t[ ] check")


def test_folders_are_listed_two_deep_and_renamed_and_deleted_whole(claude, home):
    claude("create", "a/b/c/deep.txt", file_text="See [it](../../top.md).")
    claude("create", "a/top.md", file_text="See [it](b/c/deep.txt.md).")
    assert claude.listing() == ["a/", "a/b/", "a/top.md"]
    claude.rename("a/b", "z")
    assert (claude.text("z/c/deep.txt"), claude.text("a/top.md")) == (
        "See [it](../../top.md).",
        "See [it](b/c/deep.txt.md).",
    )
    claude("delete", "z/")
    claude("delete", "a/top.md")
    assert not list(home.glob("library/**/*.md"))


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ({"command": "view", "path": "/memories/b.txt"}, "does not exist"),
        ({"command": "view", "path": "/memories/a.txt", "view_range": [9, 12]}, "has 2 lines"),
        ({"command": "delete", "path": "/memories/b.txt"}, "does not exist"),
        ({"command": "delete", "path": "/memories/"}, "itself"),
        ({"command": "str_replace", "path": "/memories/a.txt", "old_str": "one", "new_str": ""}, r"lines \[1, 2\]"),
        ({"command": "str_replace", "path": "/memories/a.txt", "old_str": "two", "new_str": ""}, "verbatim"),
        ({"command": "insert", "path": "/memories/a.txt", "insert_line": 7, "insert_text": "x"}, "from 0 to 2"),
        ({"command": "insert", "path": "/memories/b.txt", "insert_line": 0, "insert_text": "x"}, "does not exist"),
        ({"command": "rename", "old_path": "/memories/a.txt", "new_path": "/memories/a.txt"}, "exists already"),
        ({"command": "rename", "old_path": "/memories/b.txt", "new_path": "/memories/c.txt"}, "does not exist"),
        ({"command": "create", "path": "/memories/a.txt"}, "file_text"),
        ({"command": "create", "path": "/memories/a.txt", "file_text": "a " * 500_001}, "split it"),
        ({"command": "create", "path": f"/memories/{'n' * 300}", "file_text": ""}, "too long"),
        ({"command": "append"}, "append"),
    ],
)
def test_a_bad_command_says_why_and_changes_nothing(claude, command, complaint):
    claude("create", "a.txt", file_text="one\none")
    with pytest.raises(ToolError, match=complaint):
        claude.tool.call(command)
    assert (claude.listing(), claude.text("a.txt")) == (["a.txt"], "one\none")


@pytest.mark.parametrize(
    "path", ["/memories/../x", "/memories/%2e%2e%2fx", "/memories/a\\..\\..\\x", "/memoriesx", "x"]
)
def test_paths_stay_inside(claude, path, home):
    with pytest.raises(ToolError, match="not allowed"):
        claude.tool.call({"command": "create", "path": path, "file_text": "x"})
    assert not home.exists()


def test_a_link_is_not_followed(claude, runbook, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (runbook.parent / "out").symlink_to(outside)
    with pytest.raises(ToolError, match="is a link"):
        claude("create", "ops/out/x.txt", file_text="x")
    assert not list(outside.iterdir())


def test_a_folder_confines_it(memory, runbook):
    claude = Claude(memory, folder="users/ana")
    claude("create", "likes.txt", file_text="Ana likes oolong.")
    assert claude.listing() == ["likes.txt"]
    assert memory.entry("users/ana/likes.txt.md").author == "claude"


def test_a_long_file_is_cut_and_the_rest_is_in_reach(claude):
    claude("create", "log.txt", file_text="\n".join(f"line {n}" for n in range(1, 3001)))
    assert claude("view", "log.txt").endswith("give a view_range for the rest.]")
    assert claude("view", "log.txt", view_range=[3000, -1]).endswith("  3000\tline 3000")


def test_changes_are_masked_found_and_undone(claude, memory, home):
    assert "masked" in claude("create", "notes.xml", file_text=f"<note>The heron feed takes the key {SECRET}</note>")
    assert not [file for file in home.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]
    assert memory.recall("heron feed")[0].ref == "notes.xml.md"
    kept = claude.text("notes.xml")
    claude("delete", "notes.xml")
    memory.undo()
    assert claude.text("notes.xml") == kept


def test_it_reads_adds_to_and_renames_what_people_wrote(claude, memory, runbook):
    (index := runbook.parent / "index.md").write_text("See [deploys](deploys.md).\n")
    claude("insert", "ops/deploys.md", insert_line=4, insert_text="Tag each release.")
    claude("str_replace", "ops/deploys.md", old_str="5433", new_str="6000")
    claude.rename("ops/deploys.md", "ops/Releases.md")
    assert claude.text("ops/Releases.md") == RUNBOOK.replace("5433", "6000") + "Tag each release.\n"
    assert memory.entry("ops/Releases.md").superseded[0].text == "Staging uses port 5433."
    assert index.read_text() == "See [deploys](Releases.md).\n"


@pytest.mark.parametrize(
    ("command", "path", "arguments"),
    [
        ("delete", "ops", {}),
        ("create", "ops/deploys.md", {"file_text": ""}),
        ("str_replace", "ops/deploys.md", {"old_str": "Never deploy on a Friday."}),
    ],
)
def test_what_would_lose_a_persons_words_waits_for_review(claude, runbook, clew, command, path, arguments):
    with pytest.raises(ToolError, match="nothing has changed yet") as waiting:
        claude(command, path, **arguments)
    assert runbook.read_text() == RUNBOOK
    assert clew("review", "approve", str(waiting.value).split("approve ")[1].split()[0])[0] == 0
    assert not runbook.exists() or "Friday" not in runbook.read_text()


def test_its_own_file_is_a_persons_once_edited_by_hand(claude, home):
    claude("create", "plan.md", file_text="Parse the files.\n")
    with (home / "library/plan.md").open("a") as file:
        file.write("Ask Maria before dropping rows.\n")
    with pytest.raises(ToolError, match="nothing has changed yet"):
        claude("create", "plan.md", file_text="Parse the files.\n")


def test_its_own_file_stays_editable_when_a_later_release_masks_more(claude, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("clew.library.files.mask", str)
        claude("create", "plan.md", file_text=f"The key is {SECRET}\n")
    claude("str_replace", "plan.md", old_str="The key", new_str="Our key")
    assert claude.text("plan.md").strip() == "Our key is [masked]"


def test_a_persons_secret_is_neither_shown_nor_overwritten(claude, runbook):
    runbook.write_text(f"The key is {SECRET}\n")
    assert SECRET not in claude.text("ops/deploys.md")
    with pytest.raises(ToolError, match="only a person"):
        claude("insert", "ops/deploys.md", insert_line=0, insert_text="More.")


def test_a_private_memory_changes_nothing_shared(memory, runbook):
    claude = Claude(memory, private=True)
    claude("create", "ops/mine.txt", file_text="A hunch.")
    assert memory.entry("ops/mine.txt.md").private
    for change in [
        lambda: claude.rename("ops/deploys.md", "old.md"),
        lambda: claude("insert", "ops/deploys.md", insert_line=0, insert_text="A hunch."),
    ]:
        with pytest.raises(ToolError, match="person"):
            change()
    assert runbook.read_text() == RUNBOOK


@pytest.mark.parametrize("is_async", [False, True])
def test_the_sdks_tool_runner_drives_it(memory, is_async):
    commands = [
        {"command": "create", "path": "/memories/progress.txt", "file_text": "Step 3 of 5."},
        {"command": "view", "path": "/memories/none.txt"},
        {"command": "view", "path": "/memories/progress.txt"},
    ]

    def script(_):
        turn = len(provider.chats) - 1
        return (
            calling("", "memory", {f"t{turn}": commands[turn]}) if turn < 3 else {"role": "assistant", "content": "Ok."}
        )

    with StandIn() as provider:
        provider.script = script
        client, tool = (AsyncAnthropic, AsyncMemoryTool) if is_async else (Anthropic, MemoryTool)
        runner = client(base_url=provider.root, api_key="dummy").beta.messages.tool_runner(
            model="m", max_tokens=100, tools=[tool(memory)], messages=[{"role": "user", "content": "Go on."}]
        )
        asyncio.run(runner.until_done()) if is_async else runner.until_done()
    results = [request.messages[-1]["content"][0] for request in provider.chats[1:]]
    assert provider.chats[0].fields["tools"] == [{"type": "memory_20250818", "name": "memory"}]
    assert [result.get("is_error", False) for result in results] == [False, True, False]
    assert "Step 3 of 5." in str(results[-1]["content"])
