import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from notes import files, op, write

from clew import ClewError, Memory


def test_a_text_is_filed_where_it_is_told_or_beside_the_most_alike(memory):
    first = memory.remember("The staging database uses port 5433.", path="infra/database")
    assert (first.status, first.ref) == ("added", "infra/database/the-staging-database-uses-port-5433.md")
    memory.remember("Releases are tagged by the release bot.", path="process")
    assert memory.remember("The staging database is backed up nightly.").ref.startswith("infra/database/")
    assert memory.remember("The release bot signs each tag.").ref.startswith("process/general/")
    assert memory.remember("Maria prefers tea.").ref.startswith("notes/unsorted/")


@pytest.mark.parametrize(
    "again", ["Staging uses port 5433.", "staging  uses PORT 5433", "- Staging is using port 5433"]
)
def test_a_duplicate_is_noticed_and_not_stored(memory, home, again):
    ref = memory.remember("Backups run nightly. Staging uses port 5433.", path="infra/database").ref
    before = files(home)
    result = memory.remember(again)
    assert (result.status, result.ref, files(home)) == ("unchanged", ref, before)


def test_a_changed_fact_supersedes_the_old_one_in_its_entry(memory, home):
    write(home, "infra/db/ports.md", "# Ports\n\n- **Staging** uses port 5433.\n- Production uses port 5432.\n")
    result = memory.remember("Staging uses port 6000. The firewall was opened for it.")
    entry = memory.entry(result.ref)
    assert (result.status, entry.ref) == ("updated", "infra/db/ports.md")
    assert (
        entry.text
        == "# Ports\n\n- Staging uses port 6000.\n- Production uses port 5432.\n\nThe firewall was opened for it."
    )
    assert [old.text for old in entry.superseded] == ["Staging uses port 5433."]


def test_a_sibling_is_an_entry_of_its_own(memory):
    memory.remember("Staging uses port 5433.")
    assert memory.remember("Production uses port 5432.").status == "added"
    memory.remember("The database port is 5433.", path="infra/staging")
    assert memory.remember("The database port is 5432.", path="infra/production").status == "added"


def test_a_named_entry_is_made_and_then_added_to(memory):
    for text in ("Web uses port 80.", "Mail is relayed.", "Web uses port 81."):
        memory.remember(text, path="infra/net/Our Ports.md")
    assert memory.entry("infra/net/our-ports.md").text == "Web uses port 81.\n\nMail is relayed."


def test_chinese_is_filed_and_found(memory):
    ref = memory.remember("预发布环境的数据库端口是5433。", path="基础设施/数据库").ref
    assert ref.startswith("基础设施/数据库/") and memory.recall("数据库端口")[0].ref == ref


@pytest.mark.parametrize(
    "text", ["", "  ", "# Only a heading", "<clew-note>\n> recalled\n</clew-note>", "x" * 1_000_001, 7]
)
def test_what_states_nothing_or_too_much_is_refused(memory, home, text):
    with pytest.raises(ClewError):
        memory.remember(text)
    assert not files(home)


def test_two_writers_of_one_entry_are_both_kept(memory, home):
    ref = memory.remember("Web uses port 80.\nMail uses port 25.\nChat uses port 6667.").ref

    def change(service):
        with Memory(home) as own:
            own.remember(f"{service} uses port 9000.")

    list(ThreadPoolExecutor(3).map(change, ["Web", "Mail", "Chat"]))
    assert memory.entry(ref).text.count("9000") == 3


def test_the_command_takes_words_or_standard_input(clew, memory, monkeypatch):
    assert (
        clew("remember", "Web", "uses port 80.", "--path", "a/b", "--tag", "net")[1]
        == "added a/b/web-uses-port-80.md\n"
    )
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("- Café opens at 9.\r\n".encode("utf-16"))))
    entry = memory.entry(json.loads(clew("remember", "--private", "--json")[1])["ref"])
    assert (entry.text, entry.private) == ("- Café opens at 9.", True)


def test_a_fact_that_does_not_say_whose_it_is_changes_nobodys(memory, home):
    write(home, "infra/db/redis.md", "# Redis\n\nThe port is 6379.\n")
    for name in ("Billing", "Search"):
        assert memory.remember("The request timeout is 30 seconds.", "a/b", title=f"{name} API").status == "added"
    for text in ("The port is 6000.", "The request timeout is 5 seconds."):
        assert memory.remember(text).status == "added"


def test_a_heading_says_which_section_is_meant(memory, home):
    path = write(home, "a/b/c.md", "## Staging\n\nThe port is 5432.\n\n## Production\n\nThe port is 5432.\n")
    memory.remember("## Production\n\nThe port is 7000.")
    assert path.read_text().endswith("## Staging\n\nThe port is 5432.\n\n## Production\n\nThe port is 7000.\n")


def test_what_comes_with_a_revision_keeps_its_form_and_a_secret_beside_it_stays_put(memory, home):
    key, rest = "sk-ant-api03-" + "aB3dE6gH9" * 8, "## Steps\n\n1. Stop it.\n\n```\nif x:\n    go()\n```"
    path = write(home, "a/b/c.md", f"The retry limit is 3.\nThe key is {key}\n")
    result = memory.remember(f"The retry limit is 5.\n\n{rest}")
    assert path.read_text().endswith(f"The retry limit is 5.\nThe key is {key}\n\n{rest}\n")
    assert key not in str(result) + str(memory.apply([op("update", "a/b/c.md", text="The retry limit is 5.")]))


def test_a_shared_text_is_not_filed_under_a_private_folders_name(memory):
    memory.remember("The review of Bob's contract is on Friday.", "hr/firing-bob", private=True)
    assert "bob/" not in memory.remember("The review of the contract template is yearly.").ref


def test_writers_of_one_fact_at_the_same_time_see_each_other(home):
    def change(port):
        with Memory(home) as own:
            return own.remember(f"Staging uses port {port}.").ref

    assert len(set(ThreadPoolExecutor(4).map(change, range(7000, 7004)))) == 1
