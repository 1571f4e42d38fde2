"""The trials. Each yields findings as it goes: a boolean is a check, and anything else a figure."""

import re
from collections.abc import Iterator

from standin import Request

from agent_trial.stage import CLEW, DONE, Stage, shown
from agent_trial.work import (
    BACKUP,
    BAN,
    EARLIER_ANSWER,
    ERROR,
    PORT,
    QUESTION,
    TASK,
    TOLD,
    Findings,
    each_once,
    imported,
    main_run,
    recorded,
    seed,
    work,
)
from clew.store.records import Cut, ReminderRecord
from clew.store.step import Step

MCP_TOOLS = ("recall", "ask", "show", "remember", "curate", "browse")
WINDOW = 28_000  # tokens, of which an agent's own prompt and tools take about half
PAGES, FEW_PAGES = 49, 3  # enough for several cuts, and for none


def hooks(stage: Stage) -> Iterator[Findings]:
    program = stage.program
    stage.point_at(stage.provider.root)
    stage.run(CLEW, "install", program.name, "--yes")
    seed(stage)
    requests = stage.session(program.start(TASK), moves=[*work(stage, FEW_PAGES), *program.recall("nightly backup")])
    run = main_run(stage)
    reminders = stage.runs(ReminderRecord)[run]
    offered = " ".join([*requests[-1].tools, shown(requests[-1])])
    yield recorded(stage, FEW_PAGES) | {
        "brief_reaches_the_model": TOLD in shown(requests[0]),
        "earlier_answer_reaches_the_model": EARLIER_ANSWER in shown(requests[0]),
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
        "ledger_leaves_out_the_summary": "what your summary says" in ledger,
        "nothing_refused_after_compaction": len(stage.provider.refusals) <= program.own_refusals,
    }
    yield imported(stage, FEW_PAGES)
    yield _picked_up(stage, [])


def stopping(stage: Stage) -> Iterator[Findings]:
    program, vendor = stage.program, stage.project / "vendor"
    vendor.mkdir()
    stage.point_at(stage.provider.root)
    stage.run(CLEW, "install", program.name, "--user", "--yes")

    def removed() -> tuple[bool, bool]:
        """Whether a call against the user's ban was made, and whether the model was warned."""
        (vendor / "lib.py").touch()
        before, after = stage.session(program.start(TASK), moves=[program.shell("rm vendor/lib.py")])
        return not (vendor / "lib.py").exists(), shown(after).count(BAN) > shown(before).count(BAN)

    yield {"call_is_warned_of_and_made_by_default": removed() == (True, True)}
    settings = stage.store / "clew.toml"
    settings.write_text("stop_calls = true\n")
    yield {"call_is_stopped_if_the_user_wishes": removed() == (False, True)}
    stage.run(CLEW, "uninstall", program.name, "--user", "--yes")
    runs = stage.runs(Step).keys()
    yield {"uninstall_ends_the_hooks": removed() == (True, False) and stage.runs(Step).keys() == runs}


def serve(stage: Stage) -> Iterator[Findings]:
    with stage.serving("--window", str(WINDOW), "--archive") as root:
        stage.point_at(root)
        yield from _long_session(stage, [])
        yield _picked_up(stage, [])
    yield _warnings(stage)


def wrap(stage: Stage) -> Iterator[Findings]:
    stage.point_at(None)
    prefix = [CLEW, "wrap", "--upstream", stage.provider.url, "--window", str(WINDOW), "--"]
    yield from _long_session(stage, prefix)
    yield _picked_up(stage, prefix)
    yield _warnings(stage)


def both(stage: Stage) -> Iterator[Findings]:
    stage.run(CLEW, "install", stage.program.name, "--yes")
    yield from wrap(stage)
    yield {"hooks_brief_reaches_the_model_once": max(shown(chat).count(TOLD) for chat in stage.provider.chats[:3]) == 1}
    yield imported(stage, PAGES)


def overflow(stage: Stage) -> Iterator[Findings]:
    program, provider = stage.program, stage.provider
    provider.window, provider.fails_in_stream = WINDOW, True
    stage.point_at(None)
    seed(stage)
    command = [CLEW, "wrap", "--upstream", provider.url, "--", *program.start(TASK)]
    stage.session(command, moves=work(stage, PAGES))
    cuts = stage.runs(Cut)[main_run(stage)]
    yield recorded(stage, PAGES) | {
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
    seed(stage)
    requests = stage.session([*prefix, *program.start(TASK)], moves=work(stage, PAGES))
    run = main_run(stage)
    cuts, reminders = stage.runs(Cut)[run], stage.runs(ReminderRecord)[run]
    setting = [message["content"] for message in requests[0].history if message["role"] in ("system", "developer")]
    yield recorded(stage, PAGES) | {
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
        "brief_reaches_the_model_once": shown(requests[0]).count(EARLIER_ANSWER) == 1,
        "reminder_reaches_the_model": any(one.text in shown(request) for one in reminders for request in requests),
        "ledger_holds_the_early_error": ERROR in _ledger(requests[-1]),
    }
    stage.session([*prefix, *program.resume(QUESTION)])
    yield {"nothing_refused_on_resuming": not provider.refusals}

    compacted = stage.session(*([*prefix, *command] for command in program.compact("Go on.")))[-1]
    runs = stage.runs(Step)
    steps = runs[run]
    going_on = [id for id in runs for step in runs[id] if step.role == "user" and step.text.endswith("Go on.")]
    yield {
        "refusals_after_compaction": provider.refusals,
        "agent_compacted": any(map(program.is_compaction, provider.chats)),
        "side_call_is_not_in_the_run": not any("<summary>" in step.text for step in steps if step.role == "assistant"),
        "run_goes_on_after_compaction": steps[-1].text == DONE and set(going_on) == {run},
        "ledger_follows_the_compaction": ERROR in _ledger(compacted),
        "prompt_on_resuming_is_recorded_once": len(going_on) == 1,
        "no_step_doubled_by_compaction": each_once(steps, PAGES),
        "nothing_refused_after_compaction": len(provider.refusals) <= program.own_refusals,
    }


def _picked_up(stage: Stage, prefix: list[str]) -> Findings:
    ledger = _ledger(stage.session([*prefix, *stage.program.start("Pick up where we left off.")])[-1])
    return {"next_session_gets_the_ledger_once": ledger.count("another session's") == 1 and BAN in ledger}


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


TRIALS = {trial.__name__: trial for trial in (hooks, stopping, serve, wrap, both, overflow)}
