"""Forgetting reaches the copies that trials make of a run."""

import json
from contextlib import closing
from pathlib import Path

import pytest
from histories import TASK, agent, user, work

from clew.library.entry import Citation
from clew.library.harness import Harness
from clew.library.lessons import Lesson
from clew.library.library import Library
from clew.library.promoted_harnesses import write_entry
from clew.store.store import find_store
from clew.upkeep.lessons.edit import LEARNER, save
from clew.workshop.calibrate import schedule_rounds
from clew.workshop.candidates import Candidate, Scores, candidates_folder, write_harness
from clew.workshop.optimize import record_scores
from clew.workshop.spec.schema import AgentSpec, Oracle, Spec, Task, Tasks
from clew.workshop.trials.experiment import Experiment
from clew.workshop.trials.trial import STORE, Arm
from clew.workshop.trials.worker import make_store


@pytest.fixture
def plant(home):
    def put(path, value):
        file = home / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(value if isinstance(value, str) else json.dumps(value))
        return file

    return put


def test_real_trials_their_prepared_stores_and_a_candidates_traces_go(memory, history, holders, tmp_path, clew):
    memory.add_run(history, id="monday")
    (tmp_path / "forgetful.py").write_text("def act(task, trial):\n    return 'no'\n")
    actor = AgentSpec(callable="forgetful:act", window=2000)
    spec = Spec("s", tasks=Tasks(reader="runs"), agent=actor, oracle=Oracle("exact"), folder=str(tmp_path))
    tasks = [Task("monday", "Go?", history, answers=["no"]), Task("other", "Go?", [*TASK, *work(2)], answers=["no"])]
    store = find_store()
    jobs = Experiment(store, spec).schedule(tasks, [Arm("start")])
    Experiment(store, spec, parallel=2).run(jobs)
    write_harness(folder := candidates_folder(store, spec) / "000", Harness())
    record_scores(Candidate(folder), Scores("scored", "b", 1, 1), jobs)
    assert all(any(part in file for file in holders()) for part in ("/trials/", "/traces/", "cache/workshop/"))

    assert "the workshop's trials, candidates and traces" in clew("forget", "monday:4", "--yes")[1]
    assert holders() == []
    assert len(list(folder.parents[1].glob("trials/*"))) == 1 and Candidate(folder).scores.status == "scored"


def test_a_paid_trial_goes_for_a_copy_and_stays_for_a_chance_phrase(memory, history, secret, plant):
    memory.add_run(history, id="monday")
    for name, answer in {"copy": f"It said:\n{secret}", "chance": "Remember that the vault opens at nine."}.items():
        plant(f"workshop/s/held-out/trials/{name}/trial.json", {"spec": {"tasks": {"file": "mine.jsonl"}}})
        plant(f"workshop/s/held-out/trials/{name}/result.json", {"answer": answer})
    count = plant("workshop/held-out.json", [])

    assert memory.forget("monday:4").workshop == ("workshop/s/held-out/trials/copy",)
    assert [folder.name for folder in count.parent.glob("s/*/trials/*")] == ["chance"] and count.exists()


def test_a_candidate_that_memorised_a_word_goes_whole_and_no_link_is_followed(memory, history, secret, plant, tmp_path):
    memory.add_run(history, id="monday")
    plant("workshop/s/search/trials/a/trial.json", {"spec": {"tasks": {"reader": "runs"}}})
    plant("workshop/s/search/candidates/001/harness.toml", "")
    learnt = plant("workshop/s/search/candidates/001/policy.py", "WANTED = 'zanzibarite'")
    (outside := tmp_path / "outside").mkdir()
    (outside / "notes.txt").write_text(secret)
    (learnt.parents[2] / "linked").symlink_to(outside)

    memory.forget("monday")
    assert not learnt.parent.exists() and (outside / "notes.txt").exists()


def test_forgetting_a_harness_spares_the_trials_that_share_its_prompts(memory, plant):
    plant("library/harnesses/promoted/s.md", write_entry(Harness(), "# The harness for s").text)
    setup = plant("workshop/s/search/trials/a/trial.json", {"prompt": Harness().prompts.ledger})

    assert memory.forget("harnesses/promoted/s.md").entries and setup.exists()


@pytest.mark.parametrize("what", ["the lesson", "its only run", "one of its runs"])
def test_a_calibrations_trial_goes_with_the_words_of_a_lesson_that_it_was_given(memory, home, what):
    said = "Our build has been slow since Monday, the cache is cold, and two runners are down. Never deploy to zebra."
    runs = ("a", "b") if what == "one of its runs" else ("a",)
    for run, text in zip(runs, [said, "Never deploy."], strict=False):
        memory.add_run([user(f"Task {run}"), agent("Deploying."), user(text), agent("Sorry.")], id=run)
    facts = {"support": len(runs), "runs": runs, "sources": (Citation("a:3", said),)}
    with closing(Library(find_store())) as library, library.drafting(LEARNER) as draft:
        ref = save(draft, Lesson(kind="correction", advice="Never deploy to zebra.", **facts)).ref
        save(draft, Lesson(kind="preference", advice="Deploy on Tuesdays."))
        library.journal.commit(draft, ["learnt"], [])
    given, spared = (
        schedule_rounds(Experiment(find_store(), Spec("s")), [Task("t", "Go?")], [lesson], 1)[0][0]
        for lesson in memory.lessons()
    )
    for job in (given, spared):
        make_store(job, Path(job.folder, STORE)), job.finish(job.result("ok"))

    memory.forget(ref if what == "the lesson" else "a")
    assert not Path(given.folder).exists() and Path(spared.folder).exists()
