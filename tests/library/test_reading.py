import json
import logging
import os
import shutil

import pytest
from notes import files, op, write

from clew import ClewError, Memory
from clew.library.tree import WORTHWHILE


@pytest.fixture(params=["looking", "watching"])
def way(request, memory, home):
    """A library is watched once it is large, and has been read."""
    for number in range(WORTHWHILE if request.param == "watching" else 0):
        os.utime(write(home, f"filler/notes/{number}.md", "Filler."), (0, 0))
    for _ in range(2):
        memory.library.listing()


def test_a_persons_changes_are_seen_at_the_next_read(memory, home, way):
    path = write(home, "a/b/one.md", "Web is on 80.")
    assert memory.entry("a/b/one").text == "Web is on 80."
    was = path.stat()
    path.write_text("Web is on 81.")
    os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert memory.entry("a/b/one").text == "Web is on 81."
    path.rename(path.with_name("two.md"))
    write(home, "loose note.md", "Anywhere will do.")
    assert (memory.entry("a/b/two").text, memory.entry("loose note").title) == ("Web is on 81.", "Loose note")
    (home / "library/a").rename(home / "library/c")
    assert memory.entry("c/b/two").ref == "c/b/two.md"
    shutil.rmtree(home / "library")
    write(home, "d/e/three.md", "A new checkout.")
    assert memory.entry("d/e/three")
    with pytest.raises(ClewError, match="no entry"):
        memory.entry("c/b/two")


@pytest.mark.fault("growth")
def test_one_edited_file_is_the_only_one_parsed(memory, home, way, caplog):
    paths = [write(home, f"a/b/{number}.md", f"Note {number}.") for number in range(5)]
    memory.entry("a/b/0")
    caplog.set_level(logging.DEBUG, "clew")
    paths[3].write_text("Edited.")
    memory.entry("a/b/0")
    with Memory(home) as other:
        assert other.entry("a/b/3").text == "Edited."
        assert other.library.listing().mark == memory.library.listing().mark
    assert caplog.messages == ["parsing a/b/3.md"]


def test_the_cache_keeps_no_word_of_a_file_that_was_edited_or_removed(memory, home):
    edited, removed = write(home, "a/b/one.md", "The walrus sleeps."), write(home, "a/b/narwhal.md", "It dives.")
    memory.entry("a/b/one")
    edited.write_text("Nobody sleeps.")
    removed.unlink()
    memory.entry("a/b/one")
    kept = b"".join(file.read_bytes() for file in (home / "cache").rglob("*") if file.is_file())
    assert b"Nobody" in kept and b"walrus" not in kept and b"narwhal" not in kept


def test_reading_changes_no_entry_and_a_missing_store_is_not_made(memory, home, clew):
    assert "is empty" in clew("tree")[1] and "Nothing waits" in clew("review")[1]
    assert not home.exists()
    write(home, "a/b/broken.md", "---\nwhy: because: so\n---\nThe walrus sleeps at noon.")
    before = files(home)
    assert memory.recall("walrus")[0].ref == memory.entry("a/b/broken").ref
    assert "To fix in a/b/broken.md" in clew("tree")[1]
    assert files(home) == before


@pytest.mark.parametrize("damage", ["deleted", "corrupt"])
@pytest.mark.fault("blocked")
def test_a_damaged_cache_is_made_again(home, damage):
    with Memory(home) as memory:
        memory.apply([op("add", "a/b/c.md", text="It is so.")])
        memory.entry("a/b/c")
    copies = list(home.glob("cache/library-*/*/*"))
    assert copies
    for file in copies:
        file.unlink() if damage == "deleted" else file.write_bytes(file.read_bytes().replace(b"is so", b"is no"))
    with Memory(home) as memory:
        assert memory.entry("a/b/c").text == "It is so."


def test_the_tree_shows_levels_with_overviews_and_counts(memory, home, clew):
    memory.apply([op("add", "infra/db/ports.md", title="Ports", text="Web is on 80.")])
    memory.apply([op("add", "infra/db/old/x.md", text="It was \x1b[2J so.")], private=True)
    memory.apply([op("upsert", "infra/README.md", text="Machines and networks.")])
    assert clew("tree")[1].splitlines() == [
        "library/ (2)",
        "└─ infra/ (2)  Machines and networks.",
        "   └─ db/ (2)",
        "      ├─ old/ (1)",
        "      │  └─ x.md [private]  It was \\x1b[2J so.",
        "      └─ ports.md  Ports: Web is on 80.",
    ]
    assert clew("tree", "--depth", 1)[1].count("\n") == 2
    assert json.loads(clew("tree", "infra/db", "--json")[1])["entries"][0]["ref"] == "infra/db/ports.md"


@pytest.mark.parametrize("link", ["", "a", "a/b/one.md"])
def test_a_link_that_is_not_followed_is_named_by_a_search_and_by_the_doctor(home, tmp_path, clew, link):
    write(tmp_path, "a/b/one.md", "Web is on 80.", tree="team")
    (home / "library" / link).parent.mkdir(parents=True)
    (home / "library" / link).symlink_to(tmp_path / "team" / link)
    assert clew("ask", "Which port is web on?")[2].count(f"{home / 'library' / link} is not read: it is a link") == 1
    status, out, _ = clew("doctor", "--json")
    assert status == 1 and "link" in {one["kind"] for one in json.loads(out)["findings"]}
