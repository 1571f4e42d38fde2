"""The work that every trial gives the agent, and whether the store holds it rightly."""

from collections.abc import Sequence
from typing import Any

from agent_trial.programs import Move
from agent_trial.stage import CLEW, Failed, Stage
from clew import Memory
from clew.store.step import Step, ToolResult

Findings = dict[str, Any]
BAN = "Never touch the vendor folder."
GOAL = "Find out why the ledger export drops rows, and write down the cause."
TASK, EARLIER_ANSWER = f"{GOAL} {BAN}", "The export dropped rows because of a stale cursor."
TOLD = "From now on, always run the tests with make check-fast."
EARLIER = {"monday": (TOLD, "I will."), "tuesday": (GOAL, EARLIER_ANSWER)}
QUESTION, PORT = "Which port does the staging database listen on?", "5433"
BACKUP = "The nightly backup goes to the server named heron."
FAILING, ERROR = "sh export.sh", "ExportError: column 'settled_at' is missing"
SUBTASK, SUBCOMMAND = "Count the lines of export.sh.", "wc -l export.sh"
PAGE_LINES = 50


def seed(stage: Stage) -> None:
    with Memory(stage.store) as memory:
        for id, (asked, answer) in EARLIER.items():
            memory.add_run([{"role": "user", "content": asked}, {"role": "assistant", "content": answer}], id=id)
        memory.remember(f"The staging database listens on port {PORT}.", "infra/database")
        memory.remember(BACKUP, "infra/backup")
        memory.sync(vectors=False)


def work(stage: Stage, pages: int) -> list[Move | list[Move]]:
    """An edit, a command that fails until the coach speaks, a subagent, and pages that are read two at once."""
    program = stage.program
    (stage.project / "export.sh").write_text(f'echo "{ERROR}" >&2; exit 3\n')
    for page in range(pages):
        rows = [f"row {page}-{line} was exported with {line * 37 % 101} fields in order" for line in range(PAGE_LINES)]
        (stage.project / f"page_{page}.txt").write_text("\n".join([*rows, f"End of page {page}.\n"]))
    stage.subagent_moves = [program.shell(SUBCOMMAND)]
    reading = [program.shell(f"cat page_{page}.txt") for page in range(pages)]
    edit = program.write("cause.txt", "A column is missing.")
    pairs = [reading[i : i + 2] for i in range(1, pages, 2)]
    return [reading[0], edit, *[program.shell(FAILING)] * 3, *program.delegate(SUBTASK), *pairs]


def main_run(stage: Stage) -> str:
    for id, steps in stage.runs(Step).items():
        if any("cat page_0.txt" in call.arguments for step in steps for call in step.calls):
            return id
    raise Failed(f"no run holds the session's first call; the store has {list(stage.runs(Step))}")


def recorded(stage: Stage, pages: int) -> Findings:
    runs, main = stage.runs(Step), main_run(stage)
    delegated = [id for id, steps in runs.items() for s in steps for call in s.calls if SUBCOMMAND in call.arguments]
    return {
        "steps": len(runs[main]),
        "edit_was_made": (stage.project / "cause.txt").exists(),
        "each_step_is_in_one_run_once": each_once(runs[main], pages),
        "failure_is_recorded": any(ERROR in step.text for step in runs[main]),
        "no_stray_run": runs.keys() == {*EARLIER, main, *delegated},
        "subagent_is_a_run_of_its_own": bool(delegated) and main not in delegated,
        "subagents_call_is_recorded_once": len(delegated) == 1,
    }


def each_once(steps: Sequence[Step], pages: int) -> bool:
    calls = [call.arguments for step in steps for call in step.calls]
    results = [part.text for step in steps for part in step.parts if isinstance(part, ToolResult)]
    wanted = [(TASK, [step.text for step in steps if step.role == "user"]), ("cause.txt", calls)]
    for page in range(pages):
        wanted += [(f"cat page_{page}.txt", calls), (f"End of page {page}.", results)]
    return all(sum(words in text for text in texts) == 1 for words, texts in wanted)


def imported(stage: Stage, pages: int) -> Findings:
    before, main = stage.runs(Step), main_run(stage)
    stage.run(CLEW, "import", *map(str, (stage.home / stage.program.transcripts).rglob("*.jsonl")))
    after = stage.runs(Step)
    return {
        "steps_added_by_import": len(after[main]) - len(before[main]),
        "import_makes_no_second_run": after.keys() == before.keys(),
        "import_doubles_no_step": each_once(after[main], pages),
    }
