"""The trials. Each yields findings as it goes: a boolean is a check, and anything else a figure."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from standin import Request

from agent_trial.programs import Move
from agent_trial.stage import CLEW, DONE, Failed, Stage, shown
from clew import Memory
from clew.trace.records import Cut, Reminder
from clew.trace.step import Result, Step

Findings = dict[str, Any]
BAN = "Never touch the vendor folder."
TASK = f"Find out why the ledger export drops rows, and write down the cause. {BAN}"
TOLD = "From now on, always run the tests with make check-fast."
QUESTION, PORT = "Which port does the staging database listen on?", "5433"
BACKUP = "The nightly backup goes to the server named heron."
MCP_TOOLS = ("recall", "ask", "show", "remember", "curate", "browse")
FAILING, ERROR = "sh export.sh", "ExportError: column 'settled_at' is missing"
SUBTASK, SUBCOMMAND = "Count the lines of export.sh.", "wc -l export.sh"
WINDOW = 28_000  # tokens, of which an agent's own prompt and tools take about half
PAGES, FEW_PAGES, PAGE_LINES = 49, 3, 50  # enough for several cuts, and for none


def hooks(stage: Stage) -> Iterator[Findings]:
    program = stage.program
    stage.point_at(stage.provider.root)
    stage.run(CLEW, "install", program.name, "--yes")
    _seed(stage)
    requests = stage.session(program.start(TASK), moves=[*_work(stage, FEW_PAGES), *program.recall("nightly backup")])
    run = _main_run(stage)
    reminders = stage.runs(Reminder)[run]
    offered = " ".join([*requests[-1].tools, shown(requests[-1])])
    yield _recorded(stage, FEW_PAGES) | {
        "brief_reaches_the_model": TOLD in shown(requests[0]),
        "reminder_reaches_the_model": any(reminder.text in shown(requests[-1]) for reminder in reminders),
        "mcp_tools_are_offered": all(re.search(f"clew_+{tool}", offered) for tool in MCP_TOOLS),
        "mcp_call_works": BACKUP not in shown(requests[-2]) and BACKUP in shown(requests[-1]),
    }
    [asked] = stage.session(program.resume(QUESTION))
    yield {
        "entry_reaches_the_model": f"port {PORT}" in shown(asked) and f"port {PORT}" not in shown(requests[-1]),
        "nothing_refused": not stage.provider.refusals,
    }

    # Gemini CLI has no event for a compaction, so Clew's words come with the next result.
    moves = [program.shell("true"), program.shell("pwd")] if program.name == "gemini" else []
    ledger = _ledger(stage.session(*program.compact("Go on."), moves=moves)[-1])
    yield {
        "agent_compacted": any(map(program.is_compaction, stage.provider.chats)),
        "core_and_ledger_come_back": BAN in ledger and ERROR in ledger,
        "nothing_refused_after_compaction": len(stage.provider.refusals) <= program.own_refusals,
    }
    yield _imported(stage, FEW_PAGES)


def serve(stage: Stage) -> Iterator[Findings]:
    with stage.serving("--window", str(WINDOW)) as root:
        stage.point_at(root)
        yield from _long_session(stage, [])
    yield _warnings(stage)


def wrap(stage: Stage) -> Iterator[Findings]:
    stage.point_at(None)
    yield from _long_session(stage, [CLEW, "wrap", "--upstream", stage.provider.url, "--window", str(WINDOW), "--"])
    yield _warnings(stage)


def both(stage: Stage) -> Iterator[Findings]:
    stage.run(CLEW, "install", stage.program.name, "--yes")
    yield from wrap(stage)
    yield _imported(stage, PAGES)


def overflow(stage: Stage) -> Iterator[Findings]:
    program, provider = stage.program, stage.provider
    provider.window, provider.fails_in_stream = WINDOW, True
    stage.point_at(None)
    _seed(stage)
    command = [CLEW, "wrap", "--upstream", provider.url, "--", *program.start(TASK)]
    stage.session(command, moves=_work(stage, PAGES))
    cuts = stage.runs(Cut)[_main_run(stage)]
    yield _recorded(stage, PAGES) | {
        "cuts": len(cuts),
        "refusals": provider.refusals,
        "several_cuts": len(cuts) >= 3,
        "only_overflows_are_refused": all(chat.tokens > WINDOW for chat in provider.chats if chat.refusal),
        "window_is_learnt": 1 <= len(provider.refusals) <= 2,
        "agent_never_had_to_compact": not any(map(program.is_compaction, provider.chats)),
    }


def _long_session(stage: Stage, prefix: list[str]) -> Iterator[Findings]:
    program, provider = stage.program, stage.provider
    provider.window = WINDOW
    _seed(stage)
    requests = stage.session([*prefix, *program.start(TASK)], moves=_work(stage, PAGES))
    run = _main_run(stage)
    cuts, reminders = stage.runs(Cut)[run], stage.runs(Reminder)[run]
    setting = [message["content"] for message in requests[0].history if message["role"] in ("system", "developer")]
    yield _recorded(stage, PAGES) | {
        "requests": len(requests),
        "cuts": len(cuts),
        "largest_prompt_tokens": max(request.tokens for request in requests),
        "requests_with_reasoning": sum(map(_has_reasoning, requests)),
        "refusals": provider.refusals,
        "several_cuts": len(cuts) >= 3,
        "nothing_refused": not provider.refusals,
        "reasoning_is_sent_between_cuts": sum(map(_has_reasoning, requests)) >= len(requests) - len(cuts) - 1,
        "task_is_in_every_request": all(TASK in shown(request) for request in requests),
        "agents_own_prompt_outlasts_cuts": all(text in requests[-1].text for text in setting),
        "brief_reaches_the_model_once": shown(requests[0]).count(TOLD) == 1,
        "reminder_reaches_the_model": any(one.text in shown(request) for one in reminders for request in requests),
        "ledger_holds_the_early_error": ERROR in _ledger(requests[-1]),
    }
    stage.session([*prefix, *program.resume(QUESTION)])
    yield {"nothing_refused_on_resuming": not provider.refusals}

    stage.session(*([*prefix, *command] for command in program.compact("Go on.")))
    steps = stage.runs(Step)[run]
    yield {
        "refusals_after_compaction": provider.refusals,
        "agent_compacted": any(map(program.is_compaction, provider.chats)),
        "side_call_is_not_in_the_run": not any("<summary>" in step.text for step in steps if step.role == "assistant"),
        "run_goes_on_after_compaction": steps[-1].text == DONE and any("Go on." in step.text for step in steps),
        "no_step_doubled_by_compaction": _each_once(steps, PAGES),
        "nothing_refused_after_compaction": len(provider.refusals) <= program.own_refusals,
    }


def _seed(stage: Stage) -> None:
    with Memory(stage.store) as memory:
        memory.add_run([{"role": "user", "content": TOLD}, {"role": "assistant", "content": "I will."}], id="monday")
        memory.remember(f"The staging database listens on port {PORT}.", "infra/database")
        memory.remember(BACKUP, "infra/backup")
        memory.sync(vectors=False)


def _work(stage: Stage, pages: int) -> list[Move | list[Move]]:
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


def _main_run(stage: Stage) -> str:
    for id, steps in stage.runs(Step).items():
        if any("cat page_0.txt" in call.arguments for step in steps for call in step.calls):
            return id
    raise Failed(f"no run holds the session's first call; the store has {list(stage.runs(Step))}")


def _recorded(stage: Stage, pages: int) -> Findings:
    runs, main = stage.runs(Step), _main_run(stage)
    delegated = [id for id, steps in runs.items() for s in steps for call in s.calls if SUBCOMMAND in call.arguments]
    return {
        "steps": len(runs[main]),
        "edit_was_made": (stage.project / "cause.txt").exists(),
        "each_step_is_in_one_run_once": _each_once(runs[main], pages),
        "failure_is_recorded": any(ERROR in step.text for step in runs[main]),
        "no_stray_run": runs.keys() == {"monday", main, *delegated},
        "subagent_is_a_run_of_its_own": bool(delegated) and main not in delegated,
        "subagents_call_is_recorded_once": len(delegated) == 1,
    }


def _each_once(steps: Sequence[Step], pages: int) -> bool:
    calls = [call.arguments for step in steps for call in step.calls]
    results = [part.text for step in steps for part in step.parts if isinstance(part, Result)]
    wanted = [(TASK, [step.text for step in steps if step.role == "user"]), ("cause.txt", calls)]
    for page in range(pages):
        wanted += [(f"cat page_{page}.txt", calls), (f"End of page {page}.", results)]
    return all(sum(words in text for text in texts) == 1 for words, texts in wanted)


def _imported(stage: Stage, pages: int) -> Findings:
    before, main = stage.runs(Step), _main_run(stage)
    stage.run(CLEW, "import", *map(str, (stage.home / stage.program.transcripts).rglob("*.jsonl")))
    after = stage.runs(Step)
    return {
        "steps_added_by_import": len(after[main]) - len(before[main]),
        "import_makes_no_second_run": after.keys() == before.keys(),
        "import_doubles_no_step": _each_once(after[main], pages),
    }


def _warnings(stage: Stage) -> Findings:
    warnings = [line for line in stage.errors.splitlines() if line.lower().startswith("clew:")]
    return {"warnings": warnings[:3], "no_warning": not warnings}


def _ledger(request: Request) -> str:
    return "\n".join(re.findall(r"(?s)<clew-ledger.*?</clew-ledger>", shown(request)))


def _has_reasoning(request: Request) -> bool:
    fields = request.fields
    blocks = [block for message in fields.get("messages", []) for block in message["content"]]
    kinds = {part.get("type") for part in [*blocks, *fields.get("input", [])] if isinstance(part, dict)}
    return bool(kinds & {"thinking", "reasoning"})


TRIALS = {trial.__name__: trial for trial in (hooks, serve, wrap, both, overflow)}
