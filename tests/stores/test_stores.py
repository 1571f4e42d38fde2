"""Stores as earlier versions wrote them, packed by make.py. Every later version must open each, whole.

When one of these fails, mend the code and leave the archive.
"""

import json
import tarfile
from pathlib import Path
from typing import get_args

import msgspec
import pytest
from repositories import commit, git

from clew import Memory
from clew.library.doses import read_calibrations
from clew.library.library import Library
from clew.models.calls import read_calls
from clew.store.files.runs import Log
from clew.store.records import Record
from clew.store.store import find_store
from clew.window.policy import load_policy
from clew.workshop.search.candidates import read_candidates
from clew.workshop.trials.experiment import ComparisonReport
from clew.workshop.trials.trial import TrialResult, load_file

ARCHIVES = sorted(file.name for file in Path(__file__).parent.glob("*.tar.xz"))
FULLEST = "0.1.0.tar.xz"  # the first with lessons and a workshop
LATEST = "1b75b0e.tar.xz"
every_store = pytest.mark.parametrize(
    ("archive", "in_git"), [*((archive, False) for archive in ARCHIVES), (LATEST, True)]
)


@pytest.fixture
def in_git():
    return False


@pytest.fixture
def home(archive, in_git, home, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name(archive)) as packed:
        packed.extractall(tmp_path, filter="tar")
    for variable in ("HOME", "USERPROFILE", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "user"))  # the doctor looks at the agents' settings
    monkeypatch.chdir(tmp_path)
    if not in_git:
        return (tmp_path / ".clew").rename(home)
    commit(tmp_path, "2020-01-01T00:00:00Z")
    monkeypatch.setenv("CLEW_HOME", str(tmp_path / ".clew"))
    Memory().close()
    return tmp_path / ".clew"


@pytest.fixture
def expected(home):
    return json.loads(home.with_name("expected.json").read_bytes())


def holds(read, written):
    """Whether all that was written was read, whatever fields have been added since."""
    if isinstance(written, dict):
        return all(name in read and holds(read[name], value) for name, value in written.items())
    if isinstance(written, list):
        return len(read) == len(written) and all(map(holds, read, written))
    return read == written


@every_store
def test_every_record_is_read_with_every_field(home):
    for file in home.glob("runs/*.jsonl"):
        read = json.loads(msgspec.json.encode(list(Log(file).read())))
        assert holds(read, list(map(json.loads, file.read_bytes().splitlines()))), file.name


@pytest.mark.parametrize("archive", [FULLEST])
def test_the_fullest_store_has_every_kind_of_record_and_a_fork(home):
    """A new kind of record calls for a new archive."""
    records = [record for file in home.glob("runs/*.jsonl") for record in Log(file).read()]
    assert set(map(type, records)) == set(get_args(Record))
    assert any(getattr(record, "parent", None) for record in records)


@every_store
@pytest.mark.fault("upgrade")
def test_all_of_it_opens_and_is_found(home, expected, clew, caplog):
    status, out, _ = clew("doctor", "--json")
    troubles = {one["kind"] for one in json.loads(out)["findings"] if one["level"] != "ok"}
    assert status == 0 and troubles <= {"outdated-cache", "disk-nearly-full"}
    with Memory(home) as memory:
        assert {"entry", "user"} <= {hit.kind for hit in memory.recall("reconciliation tolerance")}
        assert "0.05" in memory.ask("What is the reconciliation tolerance?").text
        assert not memory.recall("Which export is the latest?", run="mistake", kind="user")
        assert memory.entry("importer/rules/audit.md").private
        assert [lesson.told for lesson in memory.lessons()] == expected["lessons"]
        library = Library(find_store())
        assert library.usage.of(rule := memory.entry("importer/rules/raw.md"))[0].year > 2000 and rule.sources[0].quote
    assert [one.operations[0].op for one in library.queue.all()] == ["delete"]
    assert len(list(library.journal.records())) == len(list(home.glob("journal/main/*.json")))
    assert {call.outcome for call in read_calls(find_store())} == {"ok"}
    assert [clew(*command)[0] for command in (["show", "orders"], ["export", "orders"], ["review"])] == [0, 0, 0]
    assert not caplog.records


@every_store
def test_a_run_goes_on_byte_for_byte(home, expected):
    kept, before = expected["run"], (home / "runs/orders.jsonl").read_bytes()
    with Memory(home) as memory:
        run = memory.run(**kept["options"])
        assert json.dumps(run.compose(kept["history"])) == json.dumps(kept["view"])
        following = run.compose(kept["history"] + kept["next"])
    assert json.dumps(following[:-2]) == json.dumps(kept["view"])
    assert run.id == "orders" and (home / "runs/orders.jsonl").read_bytes().startswith(before)


@every_store
def test_its_last_batch_can_be_undone_and_what_waits_approved(home, expected, clew):
    with Memory(home) as memory:
        assert memory.entry(expected["undo"]["ref"]).superseded
        memory.undo()
        assert memory.entry(expected["undo"]["ref"]).text == expected["undo"]["before"]
    assert clew("review", "approve", next(home.glob("review/main/*.json")).stem)[0] == 0
    assert not (home / "library/importer/rules/raw.md").exists()


@pytest.mark.parametrize("archive", [LATEST])
def test_git_cleans_nothing_from_a_store_that_was_opened_once(home, tmp_path):
    def contents(*folders):
        files = ((folder, file) for folder in folders for file in folder.rglob("*") if file.is_file())
        return {file.relative_to(folder).as_posix(): file.read_bytes() for folder, file in files}

    before = contents(home := home.rename(tmp_path / ".clew"))
    commit(tmp_path, "2020-01-01T00:00:00Z")
    Memory(home).close()
    git(tmp_path, "clean", "-ffdx")
    assert contents(home, tmp_path / ".git/clew") == before


@pytest.mark.parametrize(("archive", "in_git"), [(FULLEST, False), (LATEST, True)])
def test_lessons_doses_and_the_workshop_open(home):
    with Memory(home) as memory:
        assert [lesson.check.commands for lesson in memory.lessons() if lesson.check] == [("route tulip",)]
        assert [one.dose for one in read_calibrations(find_store())] == ["full"]
        assert "otter" in memory.guidance(model="scripted")
    assert [load_file(file, ComparisonReport).scored for file in home.glob("workshop/*/*/reports/*.json")] == [2]
    assert [load_file(file, TrialResult).status for file in home.glob("workshop/*/*/trials/*/result.json")] == [
        "ok",
        "ok",
    ]
    [candidate] = read_candidates(home / "workshop/triage/search/candidates")
    assert candidate.harness.settings.half_life == 200 and candidate.quality == 0.5
    assert load_policy("triage").harness == candidate.harness
