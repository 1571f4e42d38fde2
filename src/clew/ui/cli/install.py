"""`clew install`, `uninstall` and `hook`."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from cyclopts import Parameter

from clew.errors import ClewError
from clew.integrations.agents import AGENTS
from clew.integrations.hooks.client import serve
from clew.integrations.install.agents import TITLES, Agent, is_root, left_to_do, project_at
from clew.integrations.install.plan import installing, is_installed, uninstalling
from clew.integrations.install.settings import this_program
from clew.integrations.install.transcripts import has_messages, transcripts_of
from clew.ui.cli.arguments import Flag, Json
from clew.ui.cli.output import agrees, console, has_terminal, print_json, printable
from clew.upkeep.file_changes import FileChange, carry_out
from clew.words import counted

Yes = Annotated[bool, Parameter(name=["--yes", "-y"], negative="", help="Make the changes without asking.")]
DryRun = Annotated[bool, Parameter(negative="", help="Show the changes, and make none.")]


def install(
    agent: Agent,
    /,
    *,
    user: Flag = False,
    import_: Annotated[bool | None, Parameter(name="--import")] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> int:
    """Set up hooks and MCP in Claude Code, Codex or Gemini CLI. It shows the changes and asks first.

    Args:
        agent: The agent to set up.
        user: For all your projects, and not this one alone. Each still has a store of its own.
        import_: Whether to import the agent's earlier transcripts of this project. By default you are asked.
    """
    project, here = _scope(user), project_at(Path.cwd())
    plan = partial(installing, agent, project, this_program(), AGENTS[agent].events)
    report = _settle(plan, yes=yes, dry_run=dry_run, json=json)
    offered = import_ is not False and (here if here and is_root(here) else project)
    earlier = transcripts_of(agent, offered) if offered else []
    steps = left_to_do(agent, project) if report["changes"] else []
    if here and is_installed(agent, here if user else None):
        other = f"clew uninstall {agent}{'' if user else ' --user'}"
        steps.append(f"Clew is set up both for you and for this project, and one is enough: `{other}` drops the other.")
    report |= {"transcripts": len(earlier), "imported": None, "left_to_do": steps}
    if report["outcome"] in ("changed", "unchanged"):
        if not json:
            verb = "is now" if report["changes"] else "was already"
            print(printable(f"Clew {verb} set up in {TITLES[agent]}, for {project or 'all your projects'}."))
        about = f"{counted(len(earlier), 'earlier transcript')} of this project"
        if earlier and (import_ or (not yes and not json and agrees(f"Import {about}?"))):
            report["imported"] = _import(earlier, json)
        elif earlier:
            steps.append(f"`clew install {agent}{' --user' * user} --import` brings in {about}.")
        if steps and not json:
            print(printable("\n".join(["", "Next:", *(f"- {step}" for step in steps)])))
    return _finish(report, json)


def uninstall(
    agent: Agent, /, *, user: Flag = False, yes: Yes = False, dry_run: DryRun = False, json: Json = False
) -> int:
    """Take Clew's hooks and MCP server out of an agent's settings. The store stays.

    Args:
        agent: The agent to take it out of.
        user: Undo an install that was made with --user.
    """
    project, here = _scope(user), project_at(Path.cwd())
    report = _settle(partial(uninstalling, agent, project), yes=yes, dry_run=dry_run, json=json)
    if report["outcome"] in ("changed", "unchanged") and not json:
        verb = "is no longer" if report["changes"] else "was not"
        print(printable(f"Clew {verb} set up in {TITLES[agent]} for {project or 'all your projects'}. Stores stay."))
        if here and is_installed(agent, here if user else None):
            print(f"It is still set up for {'this project: leave out' if user else 'all your projects: add'} --user.")
    return _finish(report, json)


def _scope(user: bool) -> Path | None:
    project = None if user else project_at(Path.cwd())
    if not user and project is None:
        raise ClewError(f"{Path.cwd()} is not a project; go to one, or add --user for all of them")
    return project


def _settle(plan: Callable[[], list[FileChange]], *, yes: bool, dry_run: bool, json: bool) -> dict[str, Any]:
    changes = plan()
    if not json:
        _show(changes)
    if dry_run or not changes:
        outcome = "dry run" if dry_run else "unchanged"
    elif yes or (not json and agrees("Make these changes?")):
        carry_out(changes if yes else plan())  # an agent that is running may have written its file meanwhile
        outcome = "changed"
    else:
        outcome = "declined" if has_terminal() and not json else "unconfirmed"
    described = [{"file": str(one.file), "action": _action(one), "diff": one.diff} for one in changes]
    return {"outcome": outcome, "changes": described}


def _finish(report: dict[str, Any], json: bool) -> int:
    if json:
        print_json(report)
    elif report["outcome"] in ("dry run", "declined"):
        print("Nothing was changed." if report["changes"] else "There is nothing to change.")
    if report["outcome"] == "unconfirmed":
        raise ClewError("nothing was changed, since there is nobody to ask; add --yes to make these changes")
    return int(report["outcome"] == "declined" or bool((report.get("imported") or {}).get("failed")))


def _show(changes: list[FileChange]) -> None:
    out = console()
    for change in changes:
        out.print(printable(f"{_action(change).capitalize()} {change.file}"), style="bold", soft_wrap=True)
        for line in change.diff:
            out.print(printable(f"{line[0]} {line[1:]}"), style="green" if line[0] == "+" else "red", soft_wrap=True)
        out.print()


def _action(change: FileChange) -> str:
    return "create" if change.before is None else "delete" if change.after is None else "edit"


def _import(transcripts: list[Path], json: bool) -> Any:
    from clew.ui.cli.runs import import_

    if not (files := list(filter(has_messages, transcripts))):
        return None
    if not json:
        return {"failed": import_(*files)}
    with redirect_stdout(io.StringIO()) as printed:
        import_(*files, json=True)
    return msgspec.json.decode(printed.getvalue())


def hook(agent: Literal["claude-code", "codex", "gemini"], /) -> None:
    """Answer one hook event of an agent: JSON in on standard input, JSON out. It always exits with 0.

    Args:
        agent: The program that sends the event.
    """
    serve([agent])
