import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from repositories import commit, markdown, write

from clew.library.document import Document
from clew.library.library import Library
from clew.library.operations import person
from clew.store.store import find_store
from clew.upkeep.note_files import LinkTargets

TRANSCRIPT = json.dumps([{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}])


@pytest.fixture
def library(home):
    library = Library(find_store(home))
    yield library
    library.close()


@pytest.fixture
def folder(tmp_path):
    def make(name, files):
        for path, text in files.items():
            write(tmp_path / name / path, text, "2024-03-04T05:06:07Z")
        return tmp_path / name

    return make


@pytest.fixture
def imported(clew):
    return lambda *arguments: json.loads(clew("import", *arguments, "--json")[1])["notes"]


def refs(report):
    return {one["source"]: one["ref"] for one in report["entries"]}


def links(library, ref):
    relations = library.entry(ref).relations
    return {library.listing().resolve(relation.ref) for relation in relations}


def test_a_byterover_tree_keeps_its_paths_and_relations_and_loses_its_derived_files(folder, imported, library):
    note = "---\ntitle: JWT\nrelated: [auth/tokens/context.md, auth/tokens/refresh.abstract.md]\n---\nLasts an hour.\n"
    tree = {
        "_index.md": "Derived.",
        "auth/context.md": "# Domain: auth",
        "auth/tokens/context.md": "# Topic: tokens",
        "auth/tokens/jwt.md": note,
        "auth/tokens/jwt.overview.md": "Derived.",
        "auth/tokens/refresh.md": "Rotates.\n@auth/context.md\n",
    }
    brv = folder("project/.brv", {f"context-tree/{path}": text for path, text in tree.items()} | {"old/a.md": "Old."})
    report = imported(brv)
    assert (report["added"], report["skipped"]) == (4, {"derived": 2, "folders": 1})
    assert library.entry("auth/README.md").title == "Domain: auth"
    assert links(library, "auth/tokens/jwt.md") == {"auth/tokens/README.md", "auth/tokens/refresh.md"}
    assert links(library, "auth/tokens/refresh.md") == {"auth/README.md"}
    assert imported(brv / "context-tree/auth")["unchanged"] == imported(brv.parent)["unchanged"] == 4


@pytest.mark.parametrize(
    ("path", "into", "ref"),
    [
        ("A Note.md", [], "my-notes/general/a-note.md"),
        ("a/n.md", [], "my-notes/a/n.md"),
        ("a/b/c/n.md", [], "a/b/c/n.md"),
        ("a/b/c/d/e/n.markdown", [], "a/b/c-d-e/n.md"),
        ("README.md", [], "my-notes/README.md"),
        ("笔记.md", ["--into", "x"], "x/general/笔记.md"),
        ("a/b/n.md", ["--into", "x/y"], "x/y/a-b/n.md"),
    ],
)
def test_a_note_lands_at_the_depth_of_an_entry(folder, imported, library, path, into, ref):
    imported(folder("My Notes", {path: "Some text."}), *into)
    assert library.entry(ref).text == "Some text."


@pytest.mark.parametrize("into", ["../out", "/out", "a/b/c/d", "", "a/b.md"])
def test_a_place_that_is_none_is_refused(folder, clew, home, into):
    status, _, errors = clew("import", folder("notes", {"a.md": "Text."}), "--into", into)
    assert (status, errors.count("\n"), home.exists()) == (1, 1, False)


@pytest.mark.parametrize(
    ("written", "ref"),
    [
        ("[[Road Map]]", "vault/plans/road-map.md"),
        ("[[road map#Q3|the plan]]", "vault/plans/road-map.md"),
        ("| [[Work/Index\\|work]] |", "vault/work/index.md"),
        ("[[Index]]", "vault/home/index.md"),
        ("[[Big Plan]]", "vault/plans/road-map.md"),
        ("[plan](../Plans/Road%20Map.md#q3)", "vault/plans/road-map.md"),
        ("[plan](<../Plans/Road Map.md>)", "vault/plans/road-map.md"),
        ("[plan](Plans/Road%20Map.md)", "vault/plans/road-map.md"),
        ("@Work/Index.md", "vault/work/index.md"),
        ("---\nrelated:\n  - Work/Index\n---\n", "vault/work/index.md"),
        ("---\nrelated: ['[[Work/Index]]']\n---\n", "vault/work/index.md"),
        ("---\nrelations:\n  part-of: [Work/Index.md]\n---\n", "vault/work/index.md"),
    ],
)
def test_a_link_leads_where_it_led(folder, imported, library, written, ref):
    others = {"Plans/Road Map.md": "---\naliases: [Big Plan]\n---\n", "Work/Index.md": "", "Home/Index.md": ""}
    imported(folder("vault", others | {".obsidian/app.json": "{}", "Home/From.md": written}))
    assert links(library, "vault/home/from.md") == {ref}


def test_a_link_survives_the_later_import_of_a_namesake(folder, imported, library):
    first = folder("one", {"a.md": "See [[Index]].", "Index.md": "First."})
    imported(first)
    imported(folder("two", {"Index.md": "Second."}))
    assert links(library, "one/general/a.md") == {"one/general/index.md"}
    write(first / "a.md", "Now see [[Index]].")
    assert imported(first)["updated"] == 1
    assert links(library, "one/general/a.md") == {"one/general/index.md"}


@given(st.text("[]()<>|#@\\`/.:-, \nmdab", max_size=80))
def test_a_text_that_links_to_no_imported_note_is_left_as_it_is(text):
    document = Document(f"---\nrelated: {text}\n---\n{text}")
    assert LinkTargets().relinked(document, "notes/x.md", "a/b/x.md", lambda *_: False) == document


def test_a_file_keeps_its_bytes_and_gains_its_source_and_dates(folder, imported, home, tmp_path):
    head, body = b"---\r\n# mine\r\nodd:   [1,2]\r\nbad: a: b\r\n", b"---\r\n\r\n*  [[b]] and `[[x/b]]`  \r\n"
    imported(folder("notes", {"a.md": head + body, "b.md": "B."}))
    data = (home / "library/notes/general/a.md").read_bytes()
    assert (data.startswith(head), data.endswith(body), str(tmp_path).encode() in data) == (True, True, False)
    assert b"updated: 2024-03-04T05:06:07Z\r\nsources:\r\n- notes/a.md\r\n" in data


def test_secrets_are_masked_and_utf16_is_read(folder, imported, home):
    key = "sk-ant-api03-" + "a1B2" * 12
    imported(folder("notes", {"a.md": f"The key is {key}".encode("utf-16")}))
    assert "The key is" in (home / "library/notes/general/a.md").read_text()
    assert not any(key.encode() in file.read_bytes() for file in home.rglob("*") if file.is_file())


def test_dates_come_from_front_matter_else_git_else_the_file(folder, imported, library):
    notes = folder("notes", {"own.md": "---\ndate: 2019-05-06\n---\nA.", "git.md": "B.", "dirty.md": "C."})
    commit(notes, "2021-01-01T00:00:00Z")
    write(notes / "git.md", "B, again.")
    commit(notes, "2022-01-01T00:00:00Z")
    write(notes / "dirty.md", "C, again.", "2023-01-01T00:00:00Z")
    write(notes / "wiped.md", "D.", "1970-01-01T00:00:00Z")
    imported(notes)
    entries = [library.entry(f"notes/general/{name}.md") for name in ("own", "git", "dirty", "wiped")]
    years = [(entry.created[:4], entry.updated[:4]) for entry in entries]
    assert years == [("2019", "2019"), ("2021", "2022"), ("2021", "2023"), ("", "")]


def test_tools_folders_the_store_and_links_are_passed_over(folder, imported, tmp_path, monkeypatch):
    outside = folder("outside", {"secret.md": "Not theirs."})
    notes = folder("notes", {f"{name}/x.md": "No." for name in (".trash", "node_modules", "kept/library/a/b")})
    monkeypatch.setenv("CLEW_HOME", str(notes / "kept"))
    write(notes / "a.md", "Yes.")
    (notes / "far").symlink_to(outside)
    (notes / "far.md").symlink_to(outside / "secret.md")
    report = imported(notes)
    assert (list(refs(report)), report["skipped"]) == (["notes/a.md"], {"folders": 3, "links": 2})


def test_among_transcripts_memories_stay_private_and_other_markdown_is_left(folder, clew, home):
    project = folder("project", {"run.json": TRANSCRIPT, "memory/tabs.md": "Use tabs.", "docs/README.md": "Hi."})
    status, report, _ = clew("import", project)
    assert (status, "stay private" in report, "1 Markdown file found beside" in report) == (0, True, True)
    assert ((home / "local/memory/general/tabs.md").exists(), (home / "library").exists()) == (True, False)


def test_private_notes_stay_out_of_the_shared_folder(folder, imported, home):
    assert imported(folder("notes", {"a.md": "A."}), "--private")["added"] == 1
    assert ((home / "local/notes/general/a.md").exists(), (home / "library").exists()) == (True, False)


def test_importing_again_changes_nothing_even_from_a_moved_folder(folder, imported, home, tmp_path):
    notes = folder("notes", {"a.md": "A.", "README.md": "About."})
    imported(notes)
    before = markdown(home)
    assert imported(notes)["unchanged"] == imported(shutil.copytree(notes, tmp_path / "moved/notes"))["unchanged"] == 2
    assert markdown(home) == before


def test_a_changed_source_updates_its_entry_wherever_that_has_moved(folder, imported, library):
    notes = folder("notes", {"db.md": "Staging uses port 5432."})
    imported(notes)
    library.apply([{"op": "move", "path": "notes/general/db.md", "to": "infra/db", "reason": "order"}], person())
    write(notes / "db.md", "Staging uses port 5433.", "2025-01-01T00:00:00Z")
    assert imported(notes)["updated"] == 1
    entry = library.entry("infra/db/db.md")
    assert (entry.text, entry.created[:4], entry.updated[:4]) == ("Staging uses port 5433.", "2024", "2025")
    assert [old.text for old in entry.superseded] == ["Staging uses port 5432."]


def test_an_edited_entry_is_not_overwritten_and_the_report_says_so(folder, clew, home):
    notes = folder("notes", {"a.md": "First."})
    clew("import", notes)
    entry = home / "library/notes/general/a.md"
    write(entry, entry.read_text() + "\nMine.")
    write(notes / "a.md", "Second.")
    assert "has been edited too" in clew("import", notes)[1]
    assert entry.read_text().endswith("First.\nMine.")


def test_sources_with_one_name_are_all_kept(folder, imported, library):
    one, two = folder("x/notes", {"a b.md": "One.", "a-b.md": "Two."}), folder("y/notes", {"a b.md": "Three."})
    assert (imported(one)["added"], imported(two)["added"], imported(one, two)["unchanged"]) == (2, 1, 3)
    assert [library.entry(f"notes/general/a-b{end}.md").text for end in ("", "-2", "-3")] == ["One.", "Two.", "Three."]


def test_a_bad_file_is_named_and_the_rest_are_imported_as_one_batch(folder, clew, library, home):
    notes = folder("notes", {"big.md": "x " * 600_000, "binary.md": b"\x89PNG\0\0\0", "good.md": "Good."})
    status, report, errors = clew("import", notes, notes.parent / "missing.md")
    assert (status, "1 added" in report, errors.count("\n")) == (1, True, 3)
    library.undo(None, person())
    assert markdown(home) == {}
