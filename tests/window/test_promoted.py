"""Promoted harnesses in the library: kept exactly, never quoted, and run only when trusted."""

import io
import shutil
import sys
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from clew import ClewError, Memory
from clew.library.document import decode
from clew.library.harness import Harness, Prompts, WindowSettings, grant, is_trusted
from clew.library.library import Library
from clew.library.promoted_harnesses import read_entry, write_entry
from clew.store.store import find_store
from clew.upkeep.tidy import tidy
from clew.window.policy import load_policy
from clew.workshop.compare import find_arm
from clew.workshop.spec.schema import Spec

REF = "harnesses/promoted/ports.md"
PLAIN = Harness("ledger", WindowSettings(ledger_share=0.1 + 0.2), Prompts(ledger="Mind the zebra crossing."))
CHATTER = [
    {"role": role, "content": f"We decided that part {i} of the importer uses port {5000 + i}. " * 3}
    for i in range(40)
    for role in ("user", "assistant")
][:-1]
PIECES = st.lists(st.sampled_from(["```", "`", "\n", "\r\n", "\r", "## Code", "---", " ", "x", "\u202e", "\x00", "é"]))


@pytest.fixture
def shelve(home):
    def put(harness, ref=REF):
        file = home / "library" / ref
        file.parent.mkdir(parents=True, exist_ok=True)
        document = write_entry(harness, "# The harness for ports\n\nThe zebra won on held-out tasks.")
        file.write_bytes(document.with_fields({"created": "2020-01-01T00:00:00Z"}).encode())
        return file

    return put


@pytest.fixture
def ran(tmp_path):
    return tmp_path / "ran"


@pytest.fixture
def coded(ran):
    lines = [f"open({str(ran)!r}, 'a').write('x')", "class policy:", "    def rank(self, scene): return []"]
    return Harness(code="\n".join([*lines, f"# ``` [[ports]] {REF} [a](../b.md)\n"]))


@given(PIECES.map("".join), PIECES.map("".join), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.booleans())
@example("a\r\nb", "", "utf-8", True)
def test_a_harness_comes_back_exactly_however_its_file_is_saved(code, prompt, encoding, crlf):
    harness = Harness(prompts=Prompts(recall=prompt), code=code)
    text = write_entry(harness, "# Title").text
    assert read_entry(decode(text.replace("\n", "\r\n" if crlf else "\n").encode(encoding))) == (harness, False)


@pytest.mark.parametrize("name", ["ports", "ports.md", REF, REF.removesuffix(".md")])
def test_a_run_takes_a_harness_from_its_own_store_by_any_name(shelve, home, tmp_path, name):
    shelve(PLAIN)
    with Memory(shutil.move(home, tmp_path / "other")) as memory:
        assert "Mind the zebra crossing." in str(memory.run(1500, policy=name).compose(CHATTER))


def test_code_runs_only_while_that_exact_code_is_trusted(shelve, coded, ran, memory, clew):
    file = shelve(coded)
    grant(coded.code, "proposed")  # which allows trials alone
    for use in (lambda: memory.run(policy="ports"), lambda: find_arm("ports", find_store(), Spec("s"))):
        with pytest.raises(ClewError, match=f"clew trust {REF}"):
            use()
    status, out, error = clew("trust", "ports")
    assert (status, "class policy:" in out, "--yes" in error, ran.exists()) == (1, True, True, False)

    assert clew("trust", file, "--yes")[0] == 0
    memory.run(policy="ports"), memory.run(policy=REF)
    assert ran.read_text() == "x"

    clew("trust", REF, "--revoke")
    with pytest.raises(ClewError, match="not trusted"):
        memory.run(policy="ports")
    grant(coded.code)
    file.write_text(file.read_text().replace("'x'", "'y'"))
    with pytest.raises(ClewError, match="not trusted"):
        memory.run(policy="ports")


@pytest.mark.parametrize(("answer", "trusted"), [("y\n", True), ("\n", False)])
def test_trust_asks_and_hides_nothing_of_the_code(shelve, clew, monkeypatch, answer, trusted):
    shelve(harness := Harness(code="# note\rimport os  # \x1b[2K\u202e\n"))
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    sys.stdin.isatty = lambda: True
    assert "2  import os  # \\x1b[2K\\u202e" in clew("trust", "ports")[1]
    assert is_trusted(harness.code) == trusted


def test_a_relative_state_folder_is_not_believed(monkeypatch, tmp_path):
    grant("x = 1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", "state")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "nobody"))
    assert not is_trusted("x = 1")


def test_an_edit_is_used_and_voids_the_evidence_with_one_warning(shelve, caplog):
    file = shelve(PLAIN)
    file.write_text(file.read_text().replace("created:", "tags: [mine]\ncreated:"))
    assert load_policy("ports").harness == PLAIN and not caplog.messages

    file.write_text(file.read_text().replace('"half_life": 200', '"half_life": 201'))
    assert [load_policy("ports").harness.settings.half_life for _ in range(2)] == [201, 201]
    assert ["evidence no longer applies" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"ledger",', '"os.system",', "policy"),
        ('"ledger",', '"ledger", "code": "1",', "code belongs"),
        ("```json", "json", "no fenced block"),
        ("## Settings", "## Code\n\n## Settings", "no fenced block"),
        ("clew_harness", "other", "no harness"),
    ],
)
def test_a_corrupt_entry_is_refused_and_names_nothing_to_import(shelve, old, new, said):
    file = shelve(PLAIN)
    file.write_text(file.read_text().replace(old, new, 1))
    with pytest.raises(ClewError, match=said):
        load_policy(REF)


def test_it_is_listed_but_never_recalled(shelve, memory, clew):
    shelve(PLAIN)
    note = memory.remember("The zebra won on held-out tasks.")
    assert note.status == "added" and not note.ref.startswith("harnesses")
    assert [hit.ref.partition("#")[0] for hit in memory.recall("zebra held-out tasks")] == [note.ref]
    assert "ports" in clew("tree")[1] and "ledger_share" in clew("show", REF)[1]


def test_upkeep_of_the_library_leaves_it_as_it_was_tried(shelve, coded, memory, home, caplog):
    files = [shelve(coded), shelve(coded, "harnesses/promoted/twin.md")]
    before, note = [file.read_bytes() for file in files], memory.remember("The zebra is striped.").ref
    library = Library(find_store(), lambda: datetime.now(UTC) + timedelta(days=5000))
    report = tidy(library, archive_shared=True)
    library.close()
    assert [action.ref for action in report.actions if action.kind == "archived"] == [note]
    for operation in [{"op": "update", "path": REF, "append": "More."}, {"op": "merge", "path": REF, "to": note}]:
        assert "promoted harness" in memory.apply([operation | {"reason": "r"}]).results[0].detail
    assert [file.read_bytes() for file in files] == before

    assert memory.apply([{"op": "move", "path": REF, "to": "ops/agents/old", "reason": "r"}]).written
    grant(coded.code)
    assert load_policy("ports").harness == coded and not caplog.messages


@pytest.mark.parametrize("name", ["ports", "ports.md", "x" * 300])
def test_a_harness_that_is_missing_is_not_looked_for_among_modules(shelve, coded, ran, tmp_path, monkeypatch, name):
    shelve(PLAIN, "harnesses/promoted/other.md")
    (tmp_path / "ports.py").write_text(coded.code)
    monkeypatch.syspath_prepend(tmp_path)
    for use in (load_policy, lambda name: find_arm(name, find_store(), Spec("s", folder=str(tmp_path)))):
        with pytest.raises(ClewError, match="harness"):
            use(name)
    assert not ran.exists()
