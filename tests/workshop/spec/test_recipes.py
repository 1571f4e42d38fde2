"""The specs under examples/specs, with result files shaped as each benchmark writes them."""

import json
from pathlib import Path

import pytest
from msgspec import structs

from clew.errors import ClewError
from clew.store.store import find_store
from clew.workshop.spec.check import find_gaps
from clew.workshop.spec.oracles import score_answer
from clew.workshop.spec.schema import Task, load_spec
from clew.workshop.spec.tasks import load_splits

RECIPES = Path(__file__).parents[3] / "examples" / "specs"
# Each one's files of tasks, and its file of results for a reward.
SHAPES = {
    "tau2": (
        {"tasks.json": json.dumps([{"id": str(i), "evaluation_criteria": {}} for i in range(9)])},
        "run.json",
        lambda reward: {"simulations": [{"reward_info": {"reward": reward}}]},
    ),
    "terminal-bench": (
        {"tasks.txt": "\n".join(f"task-{i}" for i in range(9))},
        "task__x/result.json",
        lambda reward: {"verifier_result": {"rewards": {"reward": reward}}},
    ),
    "appworld": (
        {"data/datasets/train.txt": "82e_1\n82e_2", "data/datasets/dev.txt": "50a_1"},
        "report.json",
        lambda reward: {"success": bool(reward)},
    ),
}


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("recipe", sorted(RECIPES.glob("*.toml")), ids=lambda path: path.stem)
def test_a_recipe_lacks_only_its_benchmark_and_reads_its_verdict(recipe, tmp_path):
    spec, (inputs, output, result) = structs.replace(load_spec(recipe), folder=str(tmp_path)), SHAPES[recipe.stem]
    for name, text in inputs.items():
        put(tmp_path / name, text)
    assert {finding.key for finding in find_gaps(spec, searching=True)} <= {"agent.command"}
    (task, *_), held_out = load_splits(find_store(), spec).values()
    assert held_out and score_answer(spec, task, "", tmp_path) == 0
    for reward in (0.0, 1.0):
        put(tmp_path / output, json.dumps(result(reward)))
        assert score_answer(spec, task, "", tmp_path) == reward


def test_a_container_that_never_started_is_no_wrong_answer(tmp_path):
    put(tmp_path / "task__x/result.json", json.dumps({"exception_info": {"exception_type": "RuntimeError"}}))
    spec = load_spec(RECIPES / "terminal-bench.toml")
    with pytest.raises(ClewError, match="Harbor could not start the task"):
        score_answer(spec, Task("t", "t"), "", tmp_path)
