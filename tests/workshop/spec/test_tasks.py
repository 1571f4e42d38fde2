from collections import Counter

from clew.workshop.spec.schema import Task
from clew.workshop.spec.tasks import sample_tasks

TASKS = [Task(f"t{i}", "?", kind="near" if i < 25 else "far") for i in range(100)]


def test_a_limit_keeps_the_kinds_in_proportion_and_the_tasks_of_any_smaller_limit():
    drawn = [{task.id for task in sample_tasks(TASKS, 0, limit=limit)} for limit in (4, 10, 11, 50, 500)]
    assert [len(ids) for ids in drawn] == [4, 10, 11, 50, 100]
    assert all(drawn[i] < drawn[i + 1] for i in range(4))
    assert Counter(task.kind for task in sample_tasks(TASKS, 0, limit=20)) == {"near": 5, "far": 15}


def test_the_draw_follows_the_seed_and_not_the_files_order():
    assert (
        sample_tasks(TASKS[::-1], 0, limit=8)[::-1]
        == sample_tasks(TASKS, 0, limit=8)
        != sample_tasks(TASKS, 1, limit=8)
    )
