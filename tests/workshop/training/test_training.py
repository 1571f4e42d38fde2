"""`clew coach export`, `train` and `eval`."""

import json
import subprocess
import sys
from types import SimpleNamespace

import msgspec
import pytest
from coaches import KNOW, RECALL, Coach, failure
from histories import TASK, agent, exchange, traces, user, views, work

from clew import Memory
from clew.models.llm import load_llm
from clew.store.store import find_store
from clew.workshop.coach_examples import recorded_runs
from clew.workshop.coach_training import prepare_for_ollama, sample_points, score_coach, share

TWICE = [*TASK, *failure(), *failure("again"), agent("I give up.")]
ONCE = [*TASK, *failure(), *exchange("ls"), agent("I give up.")]


@pytest.fixture
def exported(clew, tmp_path):
    def export(*options):
        assert clew("coach", "export", tmp_path / "data", *options)[0] == 0
        files = (tmp_path / "data" / name for name in ("train.jsonl", "test.jsonl"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    return export


@pytest.fixture
def scores(clew):
    return lambda *options: json.loads(clew("coach", "eval", *options, "--all", "--json")[1])


def chats(examples, phase, run="r"):
    own = [example for example in examples if (example["phase"], example["run"]) == (phase, run)]
    return [example["messages"] for example in sorted(own, key=lambda example: int(example["step"].split(":")[1]))]


def counts(score, *names):
    return [(score[name]["count"], score[name]["of"]) for name in names]


def test_the_future_changes_the_label_and_never_the_prompt(memory, exported):
    memory.add_run(TWICE, id="twice")
    memory.add_run(ONCE, id="once")
    examples = exported()
    twice, once = (chats(examples, "remind", run)[0] for run in ("twice", "once"))
    assert twice[:2] == once[:2]
    assert twice[2]["content"].startswith("remind [4] bash: python load.py failed") and once[2]["content"] == "silent"
    assert chats(examples, "bank", "twice")[0] == chats(examples, "bank", "once")[0]


def test_a_coach_that_gives_the_labels_live_is_given_the_exported_prompts(home, memory, exported):
    history = [*TWICE[:-1], *exchange("pip install pyyaml"), *exchange("python load.py"), agent("Next?"), user("Ship.")]
    memory.add_run([*history, agent("Yes.")], id="r")
    examples = exported()
    bank, remind = chats(examples, "bank"), chats(examples, "remind")
    assert bank[-1][2]["content"].startswith("procedure [6] [10]")
    model = Coach(*([chat[2]["content"] for chat in phase] for phase in (remind, bank)))
    for end in (4, 6, 12):
        with Memory(home.with_name("live"), llm=model) as live:
            live.run(id="r", coach="model").compose(history[:end])
    assert model.asked == {"remind": [chat[:2] for chat in remind], "bank": [chat[:2] for chat in bank]}


def test_a_teachers_accepted_decisions_are_exported_with_the_prompts_that_it_had(home, exported):
    model = Coach([RECALL, "silent", "Hello!"], [KNOW, "none", "knowledge [77] made up"])
    with Memory(home, llm=model) as memory:
        views(memory.run(id="r", coach="model", archive=True), [*TWICE[:-1], *failure("third")])
    examples = exported("--labels", "teacher")
    for phase, replies in (("remind", [RECALL, "silent"]), ("bank", [KNOW, "none"])):
        assert [chat[:2] for chat in chats(examples, phase)] == model.asked[phase][:2]
        assert [chat[2]["content"] for chat in chats(examples, phase)] == replies


def test_a_fork_is_on_its_parents_side_of_the_split(memory, home):
    families = []
    for n in range(16):
        trunk = [user(f"Task {n}."), *work(3)]
        families.append([memory.add_run(trunk + work(3, start), id=f"run{n}") for start in (10, 20)])
    held_out = dict(recorded_runs(find_store(home)))
    assert all(parent != fork and held_out[parent] == held_out[fork] for parent, fork in families)
    assert set(held_out.values()) == {True, False}


def test_a_model_is_scored_beside_silence_at_the_same_points(memory, home, scores):
    memory.add_run([*TWICE[:-1], *failure("third"), agent("No.")], id="r")
    model = Coach([RECALL, "Hello!", RECALL.replace("[4]", "[8]")], ["none", "Hello!"])
    store, [silent] = find_store(home), scores("silent")
    points = sample_points(store, every_run=True, limit=None)
    scripted = msgspec.to_builtins(score_coach(store, load_llm(store, model), points, edits=2))
    assert counts(silent, "due", "valid", "spoke", "precision", "recall") == [(2, 3), (3, 3), (0, 3), (0, 0), (0, 2)]
    assert counts(scripted, "due", "valid", "valid_edits") == [(2, 3), (2, 3), (1, 2)]
    assert scripted["spoke"]["count"] + scripted["dropped"]["count"] == 2


def test_the_cues_are_replayed_in_a_scratch_store(memory, home, scores):
    memory.add_run([*TWICE[:-1], *failure("third"), *failure("fourth"), agent("No.")], id="again")
    memory.add_run([*TWICE[:-1], *failure("third"), agent("No.")], id="thrice")
    before = traces(home)
    assert counts(scores("cues")[0], "spoke", "precision", "recall", "named") == [(2, 7), (1, 2), (1, 5), (1, 1)]
    assert traces(home) == before


def test_scores_are_shown_with_counts_and_intervals(memory, clew):
    memory.add_run(TWICE)
    assert "1/2 (0.10-0.91)" in clew("coach", "eval", "silent", "--all")[1]
    assert share([True] * 8 + [False] * 2).low == pytest.approx(0.49, abs=0.001)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("export out --labels teacher", "CLEW_COACH=model"),
        ("eval model", "needs a language model"),
        ("eval wizard", "no coach 'wizard'"),
        ("train nowhere out", "clew coach export"),
        ("train broken.jsonl out", "line 2"),
        ("train sound.jsonl out", "clew-memory[train]"),
    ],
)
def test_what_cannot_be_done_is_refused_in_a_line(memory, clew, tmp_path, monkeypatch, command, complaint):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "trl", None)
    memory.add_run(TWICE)
    line = json.dumps({"messages": [user("Hello"), agent("silent")]})
    (tmp_path / "sound.jsonl").write_text(f"{line}\r\n", encoding="utf-16")
    (tmp_path / "broken.jsonl").write_text(f"{line}\n{{")
    status, _, errors = clew("coach", *command.split())
    assert status == 1 and complaint in errors and errors.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_ollama_is_given_the_models_own_template_and_settings_that_it_can_read(tmp_path):
    def template(chat, **_):
        return "".join(f"<{message['role']}>{message['content']}" for message in chat) + "<assistant>"

    (tmp_path / "config.json").write_text(json.dumps({"rope_parameters": {"rope_theta": 100000}}))
    (tmp_path / "tokenizer.json").write_text(tokenizer := json.dumps({"pre_tokenizer": {"type": "ByteLevel"}}))
    (tmp_path / "model.safetensors").write_text("weights")
    prepare_for_ollama(tmp_path, SimpleNamespace(apply_chat_template=template, eos_token="<end>"))
    served = {file.name: file.read_text() for file in (tmp_path / "ollama").iterdir()}
    assert json.loads(served["config.json"])["rope_theta"] == 100000 and served["model.safetensors"] == "weights"
    assert "Split" in served["tokenizer.json"] and (tmp_path / "tokenizer.json").read_text() == tokenizer
    written = (tmp_path / "Modelfile").read_text()
    assert '"""<system>{{ .System }}<user>{{ .Prompt }}<assistant>{{ .Response }}"""\nPARAMETER stop <end>' in written


def test_examples_come_from_the_owners_runs_alone_and_git_ignores_them(memory, exported, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path / "data"], check=True)
    memory.add_run(TWICE, id="own")
    memory.add_run(TWICE, id="anas", user="ana")
    memory.run(id="unnamed").compose(TWICE)
    assert {example["run"] for example in exported()} == {"own"}
    assert not subprocess.check_output(["git", "status", "--short"], cwd=tmp_path / "data")
