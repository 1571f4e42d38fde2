"""Write a store with every stored format in it, and pack it for test_stores.py.

    python tests/stores/make.py NAME

Run it once for each release, and never again for that name: the point of an archive is that it stays as it was written.
Runs and tasks come from examples/. The models and the scores are scripted, so no figure measures anything.
"""

import csv
import getpass
import io
import json
import os
import re
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parents[1] / "examples"
sys.path.append(str(HERE.parent))

from coaches import Coach  # noqa: E402

from clew import Memory, StoryLine  # noqa: E402

HISTORY = json.loads((EXAMPLES / "long-run.json").read_bytes())
REPLIES = [at for at, message in enumerate(HISTORY) if message["role"] == "assistant"]
WINDOW = 3000
SPEC = """name = "triage"
unit = "One customer's message."
tasks = { search = "search.jsonl", held_out = "held.jsonl" }
agent = { callable = "router:act", model = "scripted", vectors = false }
oracle = { match = "exact" }
candidates = { mutable = ["settings"] }
"""


def clew(*arguments):
    subprocess.run([sys.executable, "-c", "from clew.ui.cli import main; main()", *arguments], check=True)


def long_run(memory):
    """It stops at a cut, so that the next request only appends. Returns what a later Clew must send again."""
    options = {"window": WINDOW, "id": "orders", "model": "scripted", "dose": "full"}
    run, last = memory.run(**options), []
    for at in REPLIES:
        view = run.compose(HISTORY[:at])
        if at > len(HISTORY) * 0.7 and view[: len(last)] != last:
            return {"options": options, "history": HISTORY[:at], "view": view, "next": HISTORY[at : at + 2]}
        last = view
    raise SystemExit("the example was not cut")


def other_runs(memory):
    run = memory.run(id="refused", archive=False)
    run.compose(HISTORY[: REPLIES[8]])
    run.shrink("context_length_exceeded")
    run.record({"choices": [{"message": HISTORY[REPLIES[8]]}], "usage": {"prompt_tokens": 2000}})
    run.compose([*HISTORY[: REPLIES[8]], {"role": "assistant", "content": "I will stop here."}, HISTORY[1]])
    run.finish(success=False)
    memory.add_run(
        [*HISTORY[: REPLIES[2]], {"role": "assistant", "content": "Shall I go on?"}, HISTORY[1]], id="orders"
    )
    memory.add_run([{"role": "user", "content": "Which export is the latest?"}, HISTORY[-1]], id="mistake")
    memory.forget("mistake:1")
    thought = {"type": "thinking", "thinking": "The exports come first.", "signature": "c2lnbmVk"}
    reply = {"role": "assistant", "content": [thought, {"type": "text", "text": HISTORY[-1]["content"]}]}
    run = memory.run(1500, id="signed", archive=False)
    run.compose([HISTORY[1], reply, {"role": "user", "content": HISTORY[3]["content"] * 40}], format="anthropic")


def said(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def users(memory):
    """Ana edits a message and deletes a turn. Ben takes her run's id, and has a run pruned. Cem is forgotten."""
    asks = [
        "Our parcels go to the depot in Utrecht.",
        "The gate code is marzipan.",
        "Which days do we ship?",
        "Thanks.",
    ]
    first = said(asks[0], "Noted, the depot is known.", asks[1], "I have the code.", asks[2], "On Mondays.", asks[3])
    edited = [{"role": "user", "content": "Our parcels go to the depot in Antwerp."}, *first[1:]]
    run = memory.run(id="Parcels", user="ana")
    for history in (first[:1], first[:3], first[:5], first, edited, edited[:2] + edited[4:]):
        run.compose(history)
    memory.remember("Ana's invoices are sent on paper.", "billing/invoices/paper.md", user="ana")
    memory.add_run(said("Our parcels go to the depot in Gdansk.", "Noted."), id="Parcels", user="ben")
    memory.add_run(said("Our parcels go to the depot in Izmir.", "Noted."), id="izmir", user="cem")
    memory.forget_user("cem")
    old = [message | {"timestamp": "2015-01-01T00:00:00Z"} for message in said("Do we ship by barge?", "No.")]
    memory.add_run(old, id="barge", user="ben")
    assert [one.id for one in memory.prune(older_than="10y").runs] == ["barge"]
    return {"history": edited[:2] + edited[4:]}


def coached_run(home):
    failed = next(at for at, message in enumerate(HISTORY) if "Traceback" in (message["content"] or ""))
    line = next(line for line in reversed(HISTORY[failed]["content"].splitlines()) if "Error" in line)
    history = [*HISTORY[:2], *HISTORY[failed - 1 : failed + 3]]
    with Memory(home, llm=Coach([f"remind [4] {line}"], [f"knowledge [4] {line}"])) as memory:
        run = memory.run(id="coached", coach="model", archive=False)
        run.compose(history[:4])
        run.compose(history)


class Reasons:
    def write(self, material):
        said = [step for step in material.steps if step.speaker == "agent" and "because" in step.text]
        return [StoryLine("found", step.text, (step.ref,)) for step in said]


def told_run(memory):
    history = said("Why do the totals drift?", "They drift because refunds are rounded twice.", "Go on.")
    memory.run(WINDOW, id="told", archive=False, writer=Reasons()).write_story(history)


def library(memory):
    rule = memory.remember("Never edit the files in raw/.", "importer/rules/raw.md", sources=["orders:2"]).ref
    memory.remember("The auditors compare raw/ with the originals.", "importer/rules/audit.md", private=True)
    memory.entry(rule)
    deleting = {"operations": [{"op": "delete", "path": rule, "reason": "It is in the task."}]}
    memory.tools().dispatch("memory_curate", deleting)
    ref = memory.remember("The reconciliation tolerance is 0.50 EUR per month.", "importer/rules/tolerance.md").ref
    before = memory.entry(ref).text
    memory.remember("The reconciliation tolerance is 0.05 EUR per month.", ref)
    return {"ref": ref, "before": before}


def lessons(memory):
    from clew.library.doses import Calibration, Measured, keep, wordings
    from clew.store.store import find_store

    clew("import", EXAMPLES / "triage" / "runs.jsonl")
    memory.learn()
    clew("promote", memory.lessons()[0].ref, "--to", "check", "--command", "route tulip", "--yes")
    active = wordings([lesson for lesson in memory.lessons() if lesson.status == "active"])
    measured = {"none": Measured(0.5), "full": Measured(0.5)}
    keep(find_store(), Calibration(model="scripted", spec="triage", dose="full", lessons=active, measured=measured))


def workshop():
    from clew.library.harness import Harness, WindowSettings
    from clew.library.promoted_harnesses import write_entry
    from clew.store.store import find_store
    from clew.workshop import candidates
    from clew.workshop.spec.schema import load_spec
    from clew.workshop.trials import trial

    rows = list(csv.DictReader((EXAMPLES / "triage" / "messages.csv").read_text(encoding="utf-8").splitlines()))
    for name, row in (("search", rows[0]), ("held", rows[-1])):
        Path(f"{name}.jsonl").write_text(json.dumps({"id": name, "prompt": row["message"], "answer": row["queue"]}))
    Path("router.py").write_text("def act(task, trial):\n    return 'otter'\n")
    Path("triage.toml").write_text(SPEC)
    clew("compare", "triage.toml", "--split", "held-out")
    store, harness = find_store(), Harness(settings=WindowSettings(half_life=200))
    folder = candidates.candidates_folder(store, load_spec(Path("triage.toml"))) / "001"
    candidates.write_harness(folder, harness)
    trial.save_file(
        folder / candidates.SCORES, candidates.Scores("scored", "scripted", 0.5, 100, tasks={"search": 0.5})
    )
    (entry := store.home / "library/harnesses/promoted/triage.md").parent.mkdir(parents=True)
    entry.write_bytes(write_entry(harness, "# triage\n\nIt was put here by a script, and won nothing.").encode())


def pack(project, archive):
    """The cache goes too, since users upgrade with theirs. Paths are made neutral, and none of this machine is left."""
    names = [HERE.parents[1], project.parent, sys.prefix, sys.base_prefix, json.dumps(socket.gethostname())]
    local = re.compile("|".join(re.escape(str(name)) for name in names))
    with tarfile.open(fileobj=(whole := io.BytesIO()), mode="w:xz") as packed:
        for path in sorted(project.rglob("*")):
            if {".locks", "__pycache__"} & set(path.parts):
                continue
            item = tarfile.TarInfo(path.relative_to(project).as_posix())
            item.mode, item.type = path.stat().st_mode & 0o777, tarfile.DIRTYPE if path.is_dir() else tarfile.REGTYPE
            data = path.read_bytes() if path.is_file() else b""
            if "workshop" in path.parts:
                data = data.replace(os.fsencode(project), b"/project")
            if found := local.search(data.decode("latin-1")):
                raise SystemExit(f"{item.name} names {found[0]}")
            item.size = len(data)
            packed.addfile(item, io.BytesIO(data))
    archive.write_bytes(whole.getvalue())


def main(name):
    with tempfile.TemporaryDirectory() as scratch:
        (project := Path(scratch, "project").resolve()).mkdir()
        os.chdir(project)
        home = project / ".clew"
        for variable in [variable for variable in os.environ if variable.startswith("CLEW_")]:
            del os.environ[variable]
        os.environ.update(CLEW_HOME=str(home), CLEW_ENCODER="none", CLEW_RERANKER="none", LOGNAME="ada", USER="ada")
        os.environ.update(HOME=scratch, XDG_STATE_HOME=scratch)
        assert getpass.getuser() == "ada"
        with Memory(home) as memory:
            lessons(memory)
            workshop()
            expected = {"run": long_run(memory)}
            other_runs(memory)
            expected["users"] = users(memory)
            coached_run(home)
            told_run(memory)
            expected["undo"] = library(memory)
            memory.sync()
            memory.ask("What is the reconciliation tolerance?")
            expected["lessons"] = [lesson.told for lesson in memory.lessons()]
        (project / "expected.json").write_text(json.dumps(expected))
        pack(project, HERE / f"{name}.tar.xz")


if __name__ == "__main__":
    main(sys.argv[1])
