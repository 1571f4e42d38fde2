import json
import os
from datetime import UTC, datetime, timedelta

import pytest
from repositories import commit, git, markdown, write

from clew.library.facts import facts_of
from clew.library.library import Library
from clew.library.operations import person
from clew.store.store import find_store
from clew.times import utc_iso
from clew.upkeep.tidy import tidy

START = datetime(2024, 1, 1, tzinfo=UTC)
RUNBOOK = (
    "Stop the workers first.\nTake a snapshot of the disk.\nApply the migrations.\nWarm the cache.\nOpen the gate."
)


def day(number):
    return utc_iso(START + timedelta(days=number))


class Project:
    """A library with a clock that the test sets."""

    def __init__(self, home):
        self.home, self.today = home, 0
        self.library = Library(find_store(home), lambda: START + timedelta(days=self.today))
        self.entry = self.library.entry

    def add(self, ref, text, private=False, **fields):
        operation = {"op": "upsert", "path": ref, "text": text, "reason": "test", **fields}
        assert self.library.apply([operation], person(private=private)).written

    def write(self, ref, text, private=False):
        return write(self.home / ("local" if private else "library") / ref, text, day(self.today))

    def edit(self, ref, old, new, private=False):
        self.write(ref, (self.home / ("local" if private else "library") / ref).read_text().replace(old, new), private)

    def use(self, ref, times=1):
        for _ in range(times):
            self.today += 0.1
            self.library.note_use([self.entry(ref)])

    def tidy(self, **options):
        """Every tidying is held to its dry run, keeps every file, and leaves nothing for a second one."""
        before = markdown(self.home)
        dry = tidy(self.library, dry_run=True, **options)
        assert markdown(self.home) == before
        report = tidy(self.library, **options)
        after = markdown(self.home)
        again = tidy(self.library, **options)
        assert (dry.actions, dry.flags, dry.batch) == (report.actions, report.flags, None)
        assert (again.actions, again.flags, again.batch) == ([], report.flags, None)
        assert (before.keys(), bool(report.actions)) == (after.keys(), before != after)
        return report

    def done(self, **options):
        return [(action.kind, action.ref) for action in self.tidy(**options).actions]

    def flagged(self, kind):
        return [flag for flag in self.tidy().flags if flag.kind == kind]


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project/.clew")
    yield project
    project.library.close()


def test_duplicates_are_merged_with_every_fact_link_and_file_kept_and_it_can_be_undone(project):
    project.add("ops/deploy/release.md", f"{RUNBOOK}\n\nTell support afterwards.", title="Release", tags=["ops"])
    project.add("notes/unsorted/release.md", f"{RUNBOOK}\n\nFridays are frozen.", title="Release", tags=["howto"])
    project.add("ops/deploy/index.md", "See [[notes/unsorted/release]].")
    before = markdown(project.home)
    assert project.done() == [("merged", "notes/unsorted/release.md")]
    kept = project.entry("ops/deploy/release.md")
    assert (len(facts_of(kept.text)), kept.tags) == (7, ("ops", "howto"))
    assert project.entry("notes/unsorted/release.md").archived == day(0)
    assert project.entry("ops/deploy/index.md").text == "See [[ops/deploy/release]]."
    project.library.undo(None, person())
    assert markdown(project.home) == before


def test_a_lesson_that_links_to_a_merged_entry_follows_it(project):
    project.add("a/b/release.md", RUNBOOK)
    project.add("a/b/release-2.md", RUNBOOK)
    project.write("lessons/procedure/x.md", "---\nclew_lesson:\n  kind: procedure\n---\nFollow [[a/b/release-2]].")
    assert project.done() == [("merged", "a/b/release-2.md")]
    assert project.entry("lessons/procedure/x.md").text == "Follow [[a/b/release]]."


def test_many_copies_become_one_and_that_is_no_update(project):
    for name in ["release", *(f"release-{number}" for number in range(2, 21))]:
        project.add(f"ops/deploy/{name}.md", RUNBOOK, title="Release")
    project.today = 10
    assert [kind for kind, _ in project.done()] == ["merged"] * 19
    kept = project.entry("ops/deploy/release.md")
    assert (kept.archived, kept.updated, kept.importance) == ("", day(0), 50)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (("infra/db/staging.md", RUNBOOK), ("infra/db/production.md", RUNBOOK)),
        (("infra/staging/db.md", RUNBOOK), ("ops/production/db.md", RUNBOOK)),
        (("infra/test/db.md", RUNBOOK), ("ops/production/db.md", RUNBOOK)),
        (("apps/billing/deploy.md", RUNBOOK), ("apps/search/deploy.md", RUNBOOK)),
        (("log/days/2024-01-01.md", RUNBOOK), ("log/days/2024-01-02.md", RUNBOOK)),
        (("ops/deploy/plan-a.md", RUNBOOK), ("ops/deploy/plan-b.md", RUNBOOK)),
        (("a/b/db.md", f"{RUNBOOK}\nOwner: Ada"), ("c/d/db.md", f"{RUNBOOK}\nOwner: Bob")),
        (("a/b/db.md", f"---\nhost: one\n---\n{RUNBOOK}"), ("c/d/db.md", f"---\nhost: two\n---\n{RUNBOOK}")),
        (("a/b/db.md", "Staging uses port 5433."), ("c/d/db.md", "Production uses port 5433.")),
        (("a/b/db.md", "Restart the pool."), ("c/d/db.md", "Never restart the pool.")),
        (("a/b/db.md", RUNBOOK), ("c/d/db.md", RUNBOOK, True)),
    ],
)
def test_siblings_and_entries_on_either_side_of_sharing_are_not_merged(project, one, other):
    project.write(*one)
    project.write(*other)
    assert {kind for kind, _ in project.done()} == {"dated"}


def test_what_may_be_a_copy_or_a_sibling_is_flagged_until_the_two_are_related(project):
    project.add("apps/billing/deploy.md", RUNBOOK)
    project.add("apps/search/deploy.md", RUNBOOK)
    assert [flag.refs for flag in project.flagged("duplicate")] == [("apps/billing/deploy.md", "apps/search/deploy.md")]
    project.add("apps/search/deploy.md", RUNBOOK, relations={"related": ["apps/billing/deploy.md"]})
    assert project.flagged("duplicate") == []


def test_a_merged_entry_comes_back_when_it_is_changed_and_not_when_it_is_opened(project):
    project.add("a/b/release.md", RUNBOOK)
    project.add("a/b/release-2.md", RUNBOOK)
    project.tidy()
    project.use("a/b/release-2.md")
    assert project.done() == []
    project.edit("a/b/release-2.md", RUNBOOK, "Releases are made by the robot.")
    assert ("restored", "a/b/release-2.md") in project.done()
    assert project.entry("a/b/release-2.md").relations == ()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Staging uses port 5432.", "Staging uses port 5433."),
        ("The API timeout is 30 seconds.", "The API timeout is 60 seconds."),
        ("The CI runner is Jenkins.", "The CI runner is Buildkite."),
        ("Always squash commits before merging.", "Never squash commits before merging."),
        ("Releases go out on Tuesday.", "Releases go out on Thursday."),
        ("The nightly build takes 5 minutes.", "The nightly build now takes 9 minutes."),
    ],
)
def test_a_contradiction_is_flagged_with_both_facts_refs_and_dates_until_it_is_settled(project, old, new):
    project.add("infra/db/setup.md", f"{old} Backups are kept offsite.", title="Setup")
    project.today = 3
    project.add("team/ways/handbook.md", f"Lunch is free. {new}", title="Handbook")
    (flag,) = project.flagged("contradiction")
    assert flag.detail == f'"{old}" (infra/db/setup.md, 2024-01-01) against "{new}" (team/ways/handbook.md, 2024-01-04)'
    project.add("team/ways/handbook.md", f"Lunch is free. {new}", relations={"supersedes": ["infra/db/setup.md"]})
    assert project.flagged("contradiction") == []


@pytest.mark.parametrize(
    "notes",
    [
        {"a/b/x.md": "Staging uses port 5432.", "a/b/y.md": "Production uses port 5433."},
        {"a/b/staging.md": "The database port is 5432.", "a/b/production.md": "The database port is 5433."},
        {"a/b/billing-service.md": "The service port is 8001.", "a/b/search-service.md": "The service port is 8002."},
        {"a/b/billing.md": "It listens on port 8001.", "a/b/search.md": "It listens on port 8002."},
        {"a/billing/run.md": "The worker count is 2.", "a/search/run.md": "The worker count is 4."},
        {"a/b/2024-05-01.md": "The queue length is 3.", "a/b/2024-05-02.md": "The queue length is 9."},
        {"a/b/x.md": "The storage guide is `ops/store.md`.", "a/b/y.md": "The storage guide is `store.md`."},
        {"a/b/x.md": "Server 1 is slow.", "a/b/y.md": "Server 2 is slow."},
    ],
)
def test_facts_about_different_things_are_no_contradiction(project, notes):
    for ref, text in notes.items():
        project.write(ref, text)
    assert project.flagged("contradiction") == []


def test_a_cited_file_that_changes_is_flagged_until_the_entry_is_updated_or_edited(project):
    file = write(project.home.parent / "src/app.py", "PORT = 1", day(0))
    project.write("a/b/port.md", "The port is set in src/app.py.")
    assert project.done() == [("dated", "a/b/port.md"), ("cited", "a/b/port.md")]
    write(file, "PORT = 2", day(1))
    assert [flag.detail for flag in project.flagged("stale")] == ["src/app.py has changed"]
    project.add("a/b/port.md", "The port is set in src/app.py.", files=["src/app.py"])
    assert project.flagged("stale") == []
    project.today = 2
    project.edit("a/b/port.md", "is set", "is chosen")
    write(file, "PORT = 3", day(3))
    project.today = 4
    assert len(project.flagged("stale")) == 1  # that edit came before the change
    project.edit("a/b/port.md", "is chosen", "is fixed")
    assert project.flagged("stale") == []
    file.unlink()
    assert [flag.detail for flag in project.flagged("stale")] == ["src/app.py has gone"]
    project.today = 5
    project.edit("a/b/port.md", "in src/app.py", "by the host")
    assert (project.flagged("stale"), project.entry("a/b/port.md").files) == ([], {})


def test_a_file_with_a_problem_is_flagged_and_untouched_as_is_a_broken_link(project):
    text = "---\ntitle: a: b\n---\nSee [[release-2]] and [[nowhere]]."
    file = project.write("a/b/bad.md", text)
    project.add("a/b/release.md", RUNBOOK)
    project.add("a/b/release-2.md", RUNBOOK)
    broken, problem = project.tidy().flags
    assert (broken.detail.endswith(" nowhere.md"), problem.refs, file.read_text()) == (True, ("a/b/bad.md",), text)


def test_maturity_rises_with_use_and_falls_only_well_below_where_it_rose(project):
    project.add("a/b/n.md", "A fact.", private=True)
    project.use("a/b/n.md", 6)
    assert project.done() == [("promoted", "a/b/n.md")]
    project.today = 100
    assert (project.done(), project.entry("a/b/n.md").maturity) == ([], "validated")
    project.today = 140
    assert project.done() == [("demoted", "a/b/n.md"), ("archived", "a/b/n.md")]
    assert project.entry("a/b/n.md").updated == day(0)


@pytest.mark.parametrize(
    "revive",
    [
        lambda project: project.use("a/b/n.md"),
        lambda project: project.add("a/b/n.md", "A fact. Another.", private=True),
        lambda project: project.edit("a/b/n.md", "A fact.", "The fact.", private=True),
        lambda project: project.edit("a/b/n.md", f"archived: {day(300)}\n", "", private=True),
    ],
)
def test_a_decayed_private_entry_is_archived_and_comes_back_when_it_is_wanted(project, revive):
    project.add("a/b/n.md", "A fact.", private=True)
    project.today = 300
    assert project.done() == [("archived", "a/b/n.md")]
    project.today = 301
    revive(project)
    project.tidy()
    assert project.entry("a/b/n.md").archived == ""


def test_a_shared_entry_is_neither_demoted_nor_archived_unless_a_person_asks(project):
    project.write("a/b/n.md", f"---\nupdated: {day(0)}\nmaturity: core\nimportance: 90\n---\nA fact.")
    project.today = 400
    assert (project.done(), len(project.flagged("decayed"))) == ([], 1)
    assert project.done(archive_shared=True) == [("demoted", "a/b/n.md"), ("archived", "a/b/n.md")]


def test_a_fresh_file_with_an_old_date_is_neither_archived_nor_rewritten(project):
    project.today = 400
    project.write("a/b/n.md", f"---\ndate: {day(0)}\n---\nA fact.", private=True)
    assert project.done() == []


def test_a_clone_takes_dates_and_hand_edits_from_git_and_not_tidys_stamps_or_the_files_times(project, tmp_path):
    root = project.home.parent
    for name in ("edited", "stamped"):
        project.add(f"a/b/{name}.md", f"It was {name} once.")
    commit(root, day(0))
    project.use("a/b/stamped.md", 6)
    project.today = 20
    project.use("a/b/stamped.md", 3)
    assert project.done() == [("promoted", "a/b/stamped.md")]
    project.edit("a/b/edited.md", "once.\n", "twice.\n")
    project.write("a/b/undated.md", "It has no dates.")
    commit(root, day(20))
    git(tmp_path, "clone", root, "clone")
    clone = Project(tmp_path / "clone/.clew")
    clone.today = 40
    assert clone.done() == [("edited", "a/b/edited.md"), ("dated", "a/b/undated.md")]
    assert [clone.entry(f"a/b/{name}.md").updated for name in ("edited", "stamped", "undated")] == [
        day(20),
        day(0),
        day(20),
    ]
    clone.library.close()


def test_an_import_is_no_activity_and_a_tidying_is_no_edit(clew, tmp_path, home):
    note = write(tmp_path / "notes/old.md", "An old fact.", day(0))
    os.utime(write(tmp_path / "notes/wiped.md", "Of no date."), (0, 0))
    clew("import", note.parent, "--private")
    actions = json.loads(clew("tidy", "--json")[1])["actions"]
    assert [(action["kind"], action["ref"]) for action in actions] == [("archived", "notes/general/old.md")]
    write(note, "A new fact.")
    assert "1 updated" in clew("import", note.parent, "--private")[1]


def test_the_command_says_what_it_would_do_and_how_to_clear_each_flag(clew, home):
    assert (clew("tidy"), home.exists()) == ((0, "Looked at 0 entries: 0 changes, 0 flags.\n", ""), False)
    write(home / "library/a/b/n.md", "See [[nowhere\x1b]].")
    status, report, _ = clew("tidy", "--dry-run")
    assert (status, "\x1b" in report) == (0, False)
    assert all(words in report for words in ("dated    a/b/n.md", "Correct the link", "nothing was written"))
