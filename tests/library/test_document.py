import random

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from notes import write

from clew.library.document import blocks, decode
from clew.library.entry import read_entry

NOTE = "---\ntitle: Café\n# why\ntags: [a,   b]\ncreated: 2025-03-01\n---\nThe café opens at 9.\n\nIt shuts at 5.\n"
scraps = st.lists(
    st.sampled_from([*"\n\n\r :-[]{}'\"#&*!|>é\t", "---\n", "title", "sources", "relations", "\n- ", ": "])
)


def read(data):
    return read_entry("a/b/c.md", data, private=False)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved_and_is_saved_the_same_way(encoding, newline):
    data = NOTE.replace("\n", newline).encode(encoding)
    entry, clean = read(data), read(NOTE.encode())
    assert (entry.title, entry.text, entry.tags, entry.created) == (clean.title, clean.text, clean.tags, clean.created)
    edited = NOTE.replace("Café", "Thé").replace("\n", newline).encode(encoding)
    assert decode(data).with_fields({"title": "Thé"}).encode() == edited


@pytest.mark.parametrize("day", ["2025-03-01", "2025/03/01", "1 March 2025", "March 1, 2025", "2025-03-01T01:00+01:00"])
def test_dates_are_read_in_common_spellings(day):
    assert read(f"---\ncreated: {day}\n---\nx".encode()).created == "2025-03-01T00:00:00Z"


def test_front_matter_that_is_not_yaml_is_read_by_key_and_flagged():
    entry = read(b"---\nname: Commits\ndescription: asked on 2026-05-14: do NOT sign\ntags: [git]\n---\nNever sign.")
    assert (entry.title, entry.summary, entry.tags) == ("Commits", "asked on 2026-05-14: do NOT sign", ("git",))
    assert "description" in entry.problem


def test_text_between_two_rules_is_not_front_matter():
    assert "Only prose" in read(b"---\nOnly prose\n---\nmore").text


def test_front_matter_that_nests_without_end_is_flagged():
    assert read(b"---\ntags: " + b"[" * 200_000 + b"\n---\ntext").problem


def test_a_carriage_return_within_a_line_is_kept():
    data = (NOTE + "50%\r" * 20 + "done\n").encode()
    assert decode(data).encode() == data and read(data).tags == ("a", "b")


@pytest.mark.parametrize(("width", "levels"), [(9, 12), (1, 2000)], ids=["wide", "deep"])
@pytest.mark.parametrize("field", ["tags", "sources", "clew_lesson"])
def test_aliases_that_stand_for_too_much_are_flagged_and_the_rest_is_read(memory, home, field, width, levels):
    chain = "".join(f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * width)}]\n" for n in range(levels))
    write(home, "a/b/c.md", f"---\ntitle: Ports\nk0: &k0 x\n{chain}{field}: *k{levels}\n---\nWeb is on 80.")
    entry = memory.entry("a/b/c.md")
    assert (entry.title, entry.text) == ("Ports", "Web is on 80.") and "aliases" in entry.problem


def test_ordinary_aliases_are_followed():
    entry = read(b"---\nkeywords: &all [web, ports]\ntags: *all\n---\nx")
    assert (entry.tags, entry.problem) == (("web", "ports"), "")


@given(st.binary() | scraps.map(lambda parts: ("---\n" + "".join(parts) + "\n---\nx").encode()))
def test_any_bytes_make_an_entry(data):
    assert read(data).title


@given(scraps.map("".join), st.text(min_size=1))
def test_setting_a_field_keeps_the_body_and_reads_back(body, value):
    document = decode(f"{NOTE}{body}".encode())
    edited = decode(document.with_fields({"summary": value}).encode())
    assert edited.body == document.body or "\r" in body
    assert edited.fields() == (document.fields()[0] | {"summary": value}, "")
    assert edited.with_fields({"summary": None}).fields() == document.fields()


def test_what_clew_writes_is_yaml_to_other_tools():
    text = decode(b"text").with_fields({"title": "no: really", "tags": ["yes", "1"]}).text
    assert yaml.safe_load(text.split("---")[1]) == {"title": "no: really", "tags": ["yes", "1"]}


def test_a_heading_in_a_block_of_code_is_code():
    found = blocks("Title\n===\n\n- one\n  two\n\n~~~sh\n# a comment\n~~~\n## Next")
    assert [(block.kind, block.start) for block in found] == [("heading", 0), ("prose", 3), ("code", 6), ("heading", 9)]


def test_no_word_of_any_markdown_is_left_out_of_its_blocks():
    chance = random.Random(0)
    bits = [
        "\n",
        "\n",
        "\n\n",
        "> " * 30,
        "- ",
        "1. ",
        "    ",
        "# ",
        "```\n",
        "---\n",
        "[a]: ",
        "<div>",
        "\r",
        "| ",
        "word ",
    ]
    for _ in range(500):
        text = "".join(chance.choices(bits, k=chance.randrange(14)))
        assert sum(line.count("word") for block in blocks(text) for line in block.lines) == text.count("word")


def test_a_long_list_is_read_an_item_at_a_time_and_stays_code_within_a_fence():
    items = [f"- {letter}" for letter in "abcde"]
    found = blocks("\n".join([*items, "  more", "```", *items, "```", "# End"]))
    assert [block.lines for block in found] == [*([one] for one in items[:4]), ["- e", "  more"], [*items, ""], ["End"]]
