import errno
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from notes import files, op, statuses, write

from clew import ClewError, Memory

PORTS = "infra/database/ports.md"


@pytest.fixture
def ports(memory):
    memory.apply([op("add", PORTS, text="Staging uses port 5433.\nBackups run nightly.")])


def test_an_entry_is_a_markdown_file_with_its_provenance_and_an_overview_at_each_level(memory, home):
    run = memory.add_run([{"role": "user", "content": "Hello.\nStaging is on port 5433 now."}])
    batch = memory.apply([op("add", "Infra/Data Base", text="Staging uses port 5433.", sources=[f"{run}:1"])])
    assert batch.written == ["infra/data-base/staging-uses-port-5433.md"]
    assert files(home).keys() == {
        f"library/{ref}" for ref in [*batch.written, "infra/README.md", "infra/data-base/README.md"]
    }
    entry = memory.entry(batch.written[0])
    assert [(source.ref, source.quote) for source in entry.sources] == [(f"{run}:1", "Staging is on port 5433 now.")]
    assert entry.author and entry.created


@pytest.mark.parametrize("ref", ["gone:3", "monday:9", "monday:note1"])
def test_a_source_that_is_no_real_step_is_refused(memory, ref):
    memory.add_run([{"role": "user", "content": "Hello."}], id="monday")
    assert statuses(memory.apply([op("add", PORTS, text="It is so.", sources=[ref])])) == ["failed"]


@pytest.mark.fault("overwrite")
def test_a_write_with_the_same_title_erases_nothing(memory, home):
    first, second = (
        memory.apply([op("add", "a/b", title="Ports", text=text)]) for text in ("Web is 80.", "Mail is 25.")
    )
    assert first.written + second.written == ["a/b/ports.md", "a/b/ports-2.md"]
    assert statuses(memory.apply([op("add", "a/b/ports.md", text="Something else.")])) == ["failed"]
    assert memory.entry("a/b/ports").text == "Web is 80."


def test_one_failure_voids_the_batch_and_each_operation_has_its_result(memory, home, ports):
    before = files(home)
    batch = memory.apply(
        [op("delete", PORTS), op("update", "a/b/none.md", append="x"), {"op": "add", "path": "a/b"}, 7]
    )
    assert statuses(batch) == ["skipped", "failed", "failed", "failed"]
    assert "reason" in batch.results[2].detail
    assert (batch.id, files(home)) == (None, before)
    assert str(batch).endswith("Nothing was written.")


@pytest.mark.fault("false-success")
def test_a_batch_that_writes_nothing_says_so(memory, ports):
    batch = memory.apply([op("update", PORTS, append="Backups run nightly.")])
    assert (statuses(batch), batch.id, batch.written) == (["unchanged"], None, [])


def test_later_operations_see_earlier_ones(memory):
    operations = [op("upsert", PORTS, text="Web is on 80."), op("upsert", PORTS, append="Mail is on 25.")]
    assert statuses(memory.apply([*operations, op("move", PORTS, to="ops/net")])) == ["added", "updated", "moved"]
    assert memory.entry("ops/net/ports.md").text == "Web is on 80.\n\nMail is on 25."


@pytest.mark.fault("stale-first")
def test_a_changed_fact_supersedes_the_old_one_which_keeps_its_dates(memory, ports):
    memory.apply([op("update", PORTS, replaces="5433", text="6000")])
    memory.apply([op("update", PORTS, text="Staging uses port 7000.\nBackups run nightly.")])
    entry = memory.entry(PORTS)
    first, second = entry.superseded
    assert (first.text, second.text) == ("Staging uses port 5433.", "Staging uses port 6000.")
    assert (first.since, first.until, second.until) == (entry.created, second.since, entry.updated)
    assert entry.title == "Staging uses port 7000"


def test_an_update_from_a_stale_reading_fails(memory, home, ports):
    version = memory.entry(PORTS).version
    write(home, PORTS, "Rewritten by hand.")
    assert statuses(memory.apply([op("update", PORTS, append="More is known.", version=version)])) == ["failed"]


@pytest.mark.parametrize(
    "head", ["# mine\r\nowner:   'ops'  # who\r\nodd: {a: [1,2]}\r\n", "why: because: it is so\r\n"]
)
@pytest.mark.fault("front-matter")
def test_a_persons_formatting_and_fields_survive_an_update(memory, home, head):
    path = write(home, PORTS, f"\ufeff---\r\n{head}---\r\n\r\n*   Web  is on 80.  \r\n")
    memory.apply([op("update", PORTS, append="Mail is on 25.", tags=["net"])])
    text = path.read_bytes().decode()
    assert text.startswith(f"\ufeff---\r\n{head}") and text.count("---") == 2
    assert text.endswith("---\r\n\r\n*   Web  is on 80.  \r\n\r\nMail is on 25.\r\n")


@pytest.mark.fault("front-matter")
def test_front_matter_in_the_text_is_not_doubled(memory, home):
    memory.apply([op("add", PORTS, text="---\nowner: ops\n---\nWeb is on 80.")])
    memory.apply([op("update", PORTS, text="---\nowner: net\nmaturity: core\n---\nWeb is on 80.\nMail is on 25.")])
    text = (home / "library" / PORTS).read_text()
    assert (text.count("---"), "owner: net" in text, "maturity" in text) == (2, True, False)


def test_links_of_every_kind_follow_a_move(memory, home, ports):
    text = f"---\nrelations:\n  depends-on: [{PORTS}]\n---\n[[ports|these]], [x](../database/ports.md#top), @{PORTS}\n"
    path = write(home, "infra/web/proxy.md", text)
    memory.apply([op("move", PORTS, to="ops/net/numbers.md")])
    moved = "ops/net/numbers.md"
    assert path.read_text() == (
        f"---\nrelations:\n  depends-on: [{moved}]\n---\n[[ops/net/numbers|these]], [x](../../{moved}#top), @{moved}\n"
    )
    assert not (home / "library/infra/database").exists()


def test_a_move_leaves_alone_a_path_that_only_ends_in_the_same_name(memory, home, ports):
    path = write(home, "infra/web/proxy.md", "[[ports]] was copied from docs/old/ports.md.")
    memory.apply([op("move", PORTS, to="a/b")])
    assert path.read_text() == "[[a/b/ports]] was copied from docs/old/ports.md."


def test_backlinks_are_typed(memory, clew, ports):
    memory.apply([op("add", "infra/web/proxy.md", text="It fronts the database.", relations={"depends-on": [PORTS]})])
    assert json.loads(clew("show", PORTS, "--json")[1])["backlinks"] == [
        {"kind": "depends-on", "ref": "infra/web/proxy.md"}
    ]


def test_a_merge_keeps_every_fact_source_field_and_link(memory, home, ports):
    write(
        home,
        "a/b/old.md",
        "---\nowner: ops\ntags: [db]\nsources: [wiki]\n---\nBackups run nightly.\n\nRestores take an hour.",
    )
    write(home, "a/b/other.md", "See [[old]].")
    assert statuses(memory.apply([op("merge", "a/b/old.md", to=PORTS)])) == ["merged"]
    entry = memory.entry(PORTS)
    assert entry.text == "Staging uses port 5433.\nBackups run nightly.\n\nRestores take an hour."
    assert (entry.tags, entry.sources[0].ref) == (("db",), "wiki")
    assert b"owner: ops" in files(home)[f"library/{PORTS}"] and "library/a/b/old.md" not in files(home)
    assert memory.entry("a/b/other.md").relations[0].ref == PORTS


def test_secrets_and_clews_own_notes_stay_out_of_an_entry(memory, home):
    key = "sk-ant-api03-" + "aB3dE6gH9" * 8
    memory.apply([op("add", PORTS, text=f"The key is {key}.\n<clew-note>\n> recalled words\n</clew-note>")])
    written = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert b"The key is" in written and key.lower().encode()[:30] not in written.lower() and b"recalled" not in written


@pytest.mark.parametrize(
    "path",
    ["../x/y/z.md", "a/b/../../../z.md", "/tmp/b/z.md", "a\\..\\..\\z.md", "C:/a/b.md", "a/.git/z.md", "a/b/\0.md"],
)
def test_no_path_leaves_the_library(memory, tmp_path, ports, path):
    before = files(tmp_path)
    for operation in (op("add", path, text="It is so."), op("move", PORTS, to=path), op("delete", path)):
        assert statuses(memory.apply([operation])) == ["failed"]
    with pytest.raises(ClewError):
        memory.entry(path)
    assert files(tmp_path) == before


@pytest.mark.parametrize("link", ["", "a", "a/b", "a/b/secret.md"])
def test_no_link_leads_out_of_the_library(memory, home, tmp_path, link):
    secret = write(tmp_path, "a/b/secret.md", "The vault code is walrus.", tree="outside")
    (home / "library" / link).parent.mkdir(parents=True)
    (home / "library" / link).symlink_to(tmp_path / "outside" / link)
    for name in ("update", "upsert"):
        assert statuses(memory.apply([op(name, "a/b/secret.md", append="More is known.")])) == ["failed"]
    assert statuses(memory.apply([op("delete", "a/b/secret.md")])) == ["failed"]
    assert memory.recall("vault code walrus") == []
    with pytest.raises(ClewError):
        memory.entry("a/b/secret.md")
    assert secret.read_text() == "The vault code is walrus."


@pytest.mark.fault("half-done")
def test_undo_takes_batches_back_in_turn_and_can_be_undone(memory, home, ports):
    states = [files(home)]
    for operation in (
        op("update", PORTS, append="Web is on 80."),
        op("move", PORTS, to="a/b"),
        op("delete", "a/b/ports"),
    ):
        memory.apply([operation])
        states.append(files(home))
    for state in reversed(states[:-1]):
        undone = memory.undo()
        assert files(home) == state
    memory.undo(undone.id)
    assert files(home) == states[1]


def test_undo_never_overwrites_a_later_edit(memory, home, ports):
    path = write(home, PORTS, "Mine.")
    with pytest.raises(ClewError, match="has changed since"):
        memory.undo()
    assert path.read_text() == "Mine."


def test_a_batch_that_cannot_be_written_leaves_nothing(memory, home, ports, monkeypatch):
    before, real = files(home), os.replace

    def full(source, target):
        if Path(target).name == "last.md":
            raise OSError(errno.ENOSPC, "No space left on device")
        real(source, target)

    monkeypatch.setattr(os, "replace", full)
    with pytest.raises(ClewError, match="the disk is full"):
        memory.apply([op("delete", PORTS), op("add", "a/b/last.md", text="It is so.")])
    assert files(home) == before


@pytest.mark.fault("half-done")
def test_a_batch_whose_process_is_killed_is_taken_back_at_the_next_read(memory, home, ports):
    before = files(home)
    program = f"""
import os, sys
from clew import Memory
sys.addaudithook(lambda event, given: event == "os.rename" and str(given[1]).endswith("last.md") and os._exit(9))
Memory().apply({[op("delete", PORTS), op("add", "a/b/last.md", text="It is so.")]!r})
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 9
    assert files(home) != before
    assert "5433" in memory.entry(PORTS).text
    assert files(home) == before


@pytest.mark.fault("lost-write")
def test_writers_at_the_same_time_lose_nothing(memory, home, ports):
    def append(word):
        with Memory(home) as own:
            return statuses(own.apply([op("update", PORTS, append=f"The {word} service is monitored.")]))

    words = ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot"]
    assert list(ThreadPoolExecutor(6).map(append, words)) == [["updated"]] * 6
    assert all(word in memory.entry(PORTS).text for word in words)


@pytest.mark.parametrize(
    "data",
    [
        "Web is on 80.\n設定ファイルはここにあります".encode("shift-jis"),
        "Web is on 80. Café ".encode() + b"\xff",
        b"<<<<<<< ours\nWeb is on 80.\n=======\nWeb is on 81.\n>>>>>>> theirs\n",
        b"---\n{title: Web, host: y}\n---\nWeb is on 80.",
        b"---\n  title: Web\n---\nWeb is on 80.",
    ],
)
def test_a_file_that_cannot_be_edited_without_harm_is_found_flagged_and_left(memory, home, data):
    path = write(home, PORTS, data)
    assert statuses(memory.apply([op("update", PORTS, append="Mail is on 25.")])) == ["failed"]
    assert memory.entry(PORTS).problem and path.read_bytes() == data


def test_a_persons_own_sources_survive_a_new_one(memory, home):
    head = "sources:\n  - url: http://example.org\n    page: 3\n"
    path = write(home, PORTS, f"---\n{head}---\nWeb is on 80.")
    memory.apply([op("update", PORTS, sources=["wiki"])])
    assert f"{head}  - ref: wiki\n" in path.read_text()


def test_a_section_is_kept_though_each_of_its_lines_stands_elsewhere(memory, home):
    write(home, PORTS, "## Staging\n\nBackups run nightly.")
    write(home, "a/b/c.md", "---\nreplicas: 5\n---\n## Production\n\nBackups run nightly.")
    memory.apply([op("merge", "a/b/c.md", to=PORTS), op("update", PORTS, append="## QA\n\nBackups run nightly.")])
    assert memory.entry(PORTS).text.count("nightly") == 3
    assert b"replicas: 5\n" in files(home)[f"library/{PORTS}"]


def test_a_merge_of_entries_that_differ_in_a_field_waits(memory, home):
    for name in ("one", "two"):
        write(home, f"a/b/{name}.md", f"---\nhost: {name}\n---\nIt is so.")
    assert statuses(memory.apply([op("merge", "a/b/one.md", to="a/b/two.md")])) == ["waiting"]


def test_titles_that_make_one_file_name_are_two_entries(memory):
    batch = memory.apply([op("upsert", "a/b", title=title, text=f"{title} builds.") for title in ("C++", "C#", "C#")])
    assert [(one.status, one.ref) for one in batch.results] == [
        ("added", "a/b/c.md"),
        ("added", "a/b/c-2.md"),
        ("unchanged", "a/b/c-2.md"),
    ]


def test_a_move_leaves_code_alone_and_keeps_its_own_pictures(memory, home):
    write(home, PORTS, "See ![it](map.png).")
    path = write(home, "a/b/c.md", f"[[ports]] and `cat {PORTS}`")
    memory.apply([op("move", PORTS, to="ops/net")])
    assert path.read_text() == f"[[ops/net/ports]] and `cat {PORTS}`"
    assert memory.entry("ops/net/ports.md").text == "See ![it](../../infra/database/map.png)."
