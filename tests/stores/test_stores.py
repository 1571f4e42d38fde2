"""Stores as earlier versions wrote them, packed by make.py. Every later version must open each, whole.

When one of these fails, fix the code and leave the archive.
"""

import json
import tarfile
from pathlib import Path
from typing import get_args

import msgspec
import pytest
from repositories import commit, git
from scripted import Scripted
from stored import records_in

from clew import Memory
from clew.store.records import Record
from clew.store.store import find_store
from clew.window.policy import load_policy
from clew.workshop.candidates import stored_searches
from clew.workshop.compare import stored_comparisons
from clew.workshop.trials.trial import TrialResult, load_file

ARCHIVES = sorted(file.name for file in Path(__file__).parent.glob("*.tar.xz"))
FULLEST = "0.1.0.tar.xz"  # the first with lessons and a workshop
BEFORE_THE_MOVE = "1b75b0e.tar.xz"  # the last that kept its private files in the worktree
WITH_USERS = "123399a.tar.xz"  # the first with users, edits and deletions
NEWEST = "2c89ac0.tar.xz"  # the first with a written story
every_store = pytest.mark.parametrize(
    ("archive", "in_git"), [*((archive, False) for archive in ARCHIVES), (BEFORE_THE_MOVE, True)]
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
        written = list(map(json.loads, file.read_bytes().splitlines()))
        assert holds(json.loads(msgspec.json.encode(find_store().runs.read(written[0]["id"]).records)), written), file


@pytest.mark.parametrize("archive", [NEWEST])
def test_the_newest_store_has_every_kind_of_record_and_a_fork(home):
    """A new kind of record calls for a new archive."""
    records = records_in(home)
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
        assert (rule := memory.entry("importer/rules/raw.md")).sources[0].quote
        assert memory.library.usage.of(rule)[0].year > 2000
    assert ["delete" in str(one) for one in json.loads(clew("review", "--json")[1])["waiting"]] == [True]
    assert len(json.loads(clew("undo", "--list", "--json")[1])) == min(len(list(home.glob("journal/main/*.json"))), 20)
    spending = json.loads(clew("costs", "--days", 36500, "--json")[1])["spending"]
    assert sum(row["requests"] for row in spending) == sum(
        len(f.read_bytes().splitlines()) for f in home.glob("calls/*.jsonl")
    )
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


@pytest.mark.parametrize("archive", [BEFORE_THE_MOVE])
def test_git_cleans_nothing_from_a_store_that_was_opened_once(home, tmp_path):
    def contents(*folders):
        files = ((folder, file) for folder in folders for file in folder.rglob("*") if file.is_file())
        return {file.relative_to(folder).as_posix(): file.read_bytes() for folder, file in files}

    before = contents(home := home.rename(tmp_path / ".clew"))
    commit(tmp_path, "2020-01-01T00:00:00Z")
    Memory(home).close()
    git(tmp_path, "clean", "-ffdx")
    assert contents(home, tmp_path / ".git/clew") == before


@pytest.mark.parametrize(("archive", "in_git"), [(FULLEST, False), (BEFORE_THE_MOVE, True), (WITH_USERS, False)])
def test_lessons_doses_and_the_workshop_open(home):
    with Memory(home) as memory:
        assert [lesson.check.commands for lesson in memory.lessons() if lesson.check] == [("route tulip",)]
        assert "otter" in memory.guidance(model="scripted")
        assert memory.guidance(model="scripted") == memory.guidance(dose="full")
    assert [report.scored for report in stored_comparisons(find_store()).values()] == [2]
    results = [load_file(file, TrialResult) for file in home.glob("workshop/*/*/trials/*/result.json")]
    assert [result.status for result in results] == ["ok", "ok"]
    [candidate] = stored_searches(find_store())["triage"]
    assert candidate.harness.settings.half_life == 200 and candidate.quality == 0.5
    assert load_policy("triage").harness == candidate.harness


@pytest.mark.parametrize("archive", [WITH_USERS])
def test_users_stay_apart_and_what_they_took_back_stays_gone(home, expected):
    def found(query, user):
        return " ".join(hit.text for hit in memory.recall(query, user=user))

    with Memory(home) as memory:
        for user, own in (("ana", "Antwerp"), ("ben", "Gdansk"), ("cem", None)):
            depots = found("Where do parcels go? The depot.", user)
            assert [city for city in ("Antwerp", "Gdansk", "Izmir", "Utrecht") if city in depots] == [own] * bool(own)
        assert "marzipan" not in found("gate code", "ana") and "paper" not in found("invoices on paper", "ben")
        assert "paper" in found("invoices on paper", "ana")
        (run := memory.run(user="ana")).compose(expected["users"]["history"])
        assert run.id == "Parcels" and memory.run(id="barge", user="ana").id != "barge"
        assert set(memory.forget_user("ben").runs) > {"barge"}
    assert not [file for file in home.rglob("*") if file.is_file() and b"Gdansk" in file.read_bytes()]


@pytest.mark.parametrize("archive", [WITH_USERS])
@pytest.mark.parametrize("before", [[], ["doctor", "--fix"], ["forget", "--user-id", "ben", "--yes"]], ids=" ".join)
def test_a_deleted_lesson_stays_away_and_no_model_reads_a_run_twice(home, clew, before):
    guideline = {"kind": "recovery", "subject": "guideline x", "trigger": "", "advice": "Oil the hinge.", "reason": ""}
    read = {file: json.loads(file.read_bytes()) for file in home.glob("cache/findings-2/*.json")}
    for file, found in read.items():  # as `learn --distil` left them
        paid_for = [guideline | {"run": found["run"], "sources": [], "by_model": True}]
        file.write_text(json.dumps(found | {"distilled": found["size"], "guidelines": paid_for}))
    for file in home.glob("*/lessons/correction/*.md"):
        file.unlink()
    assert not before or clew(*before)[0] == 0
    with Memory(home, llm=Scripted()) as memory:
        unread = {run.id for run in memory.runs() if not run.user} - {found["run"] for found in read.values()}
        report = memory.learn(distil=True, dry_run=True)
        assert read and report.read == len(unread) and report.undistilled <= len(unread)
        assert not [one for one in report.lessons if one.kind == "correction"]
    assert all(b"Oil the hinge." in file.read_bytes() for file in read)
