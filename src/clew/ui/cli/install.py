"""`clew install`, `uninstall` and `hook`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter
from rich.text import Text

from clew.errors import ClewError
from clew.integrations.agents import AGENTS
from clew.integrations.hooks.client import serve
from clew.integrations.install import Installation, current_project, has_messages, is_root
from clew.ui.cli.arguments import DryRun, Json, Switch, Yes
from clew.ui.cli.output import Report, agrees, echo, has_terminal, print_report, printable
from clew.ui.cli.runs import import_paths, import_summary
from clew.upkeep.file_changes import FileChange, carry_out
from clew.words import counted

if TYPE_CHECKING:
    AgentName = str
else:
    AgentName = Literal[tuple(AGENTS)]
_DONE = ("changed", "unchanged")


def install(
    agent: AgentName,
    /,
    *,
    user: Switch = False,
    import_: Annotated[bool | None, Parameter(name="--import")] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> int:
    """Add Clew's hooks and MCP server to Claude Code, Codex or Gemini CLI. It shows the changes and asks first.

    Args:
        agent: The agent to set up.
        user: Set it up for all your projects, and not just this one. Each still has its own store.
        import_: Whether to import the agent's earlier transcripts of this project. By default you are asked.
    """
    own, has_other = _installation(agent, user=user)
    outcome, changes = _apply(own.install, yes=yes, dry_run=dry_run, json=json)
    here, imported = current_project(), None
    project = here if here and is_root(here) else own.project
    earlier = list(own.agent.transcripts(project)) if project and import_ is not False else []
    steps = own.next_steps() if changes else []
    if has_other:
        other = f"clew uninstall {agent}{'' if user else ' --user'}"
        steps.append(f"Clew is set up both for you and for this project, and one is enough: `{other}` drops the other.")
    if outcome in _DONE:
        if not json:
            echo(f"Clew {'is now' if changes else 'was already'} set up in {_place(own)}.")
        about = f"{counted(len(earlier), 'earlier transcript')} of this project"
        if earlier and (import_ or (not yes and not json and agrees(f"Import {about}?"))):
            imported = import_paths(files) if (files := list(filter(has_messages, earlier))) else None
        elif earlier:
            steps.append(f"`clew install {agent}{' --user' * user} --import` brings in {about}.")
    lines = [*(import_summary(imported) if imported else ()), *(["\n- ".join(["\nNext:", *steps])] if steps else ())]
    status = _finish(outcome, changes, lines, json, transcripts=len(earlier), imported=imported, left_to_do=steps)
    return status or int(bool(imported and imported.failed))


def uninstall(
    agent: AgentName, /, *, user: Switch = False, yes: Yes = False, dry_run: DryRun = False, json: Json = False
) -> int:
    """Remove Clew's hooks and MCP server from an agent's settings. The store is kept.

    Args:
        agent: The agent to remove it from.
        user: Undo an install that was made with --user.
    """
    own, has_other = _installation(agent, user=user)
    outcome, changes = _apply(own.uninstall, yes=yes, dry_run=dry_run, json=json)
    lines = [f"Clew {'is no longer' if changes else 'was not'} set up in {_place(own)}. Stores are kept."]
    if has_other:
        lines.append(
            f"It is still set up for {'this project: leave out' if user else 'all your projects: add'} --user."
        )
    return _finish(outcome, changes, lines, json)


def hook(agent: AgentName, /) -> None:
    """Handle one hook event from a coding agent: JSON on standard input and output. It always exits with 0.

    Args:
        agent: The program that sends the event.
    """
    serve([agent])  # `main` calls this itself, without loading the parser; the function is here for its help


def _installation(agent: str, *, user: bool) -> tuple[Installation, bool]:
    """Return the installation that is meant, and whether the agent also has Clew in the other scope."""
    if (project := current_project()) is None and not user:
        raise ClewError(f"{Path.cwd()} is not a project; go to one, or add --user for all of them")
    own, other = (None, project) if user else (project, None)
    return Installation(AGENTS[agent], own), project is not None and Installation(AGENTS[agent], other).exists()


def _place(installation: Installation) -> str:
    return f"{installation.agent.title}, for {installation.project or 'all your projects'}"


def _apply(
    plan: Callable[[], list[FileChange]], *, yes: bool, dry_run: bool, json: bool
) -> tuple[str, list[FileChange]]:
    """Show the planned changes, and make them if that is confirmed. Return the outcome and the changes."""
    changes = plan()
    for change in () if json else changes:
        diff = (Text(printable(f"{one[0]} {one[1:]}"), "green" if one[0] == "+" else "red") for one in change.diff)
        echo(Text(printable(f"{_action(change).capitalize()} {change.file}"), "bold"), *diff, "")
    if dry_run or not changes:
        return "dry run" if dry_run else "unchanged", changes
    if yes or (not json and agrees("Make these changes?")):
        carry_out(changes if yes else plan())  # an agent that is running may have written its file meanwhile
        return "changed", changes
    return "declined" if has_terminal() and not json else "unconfirmed", changes


def _finish(outcome: str, changes: list[FileChange], lines: Report, json: bool, **more: object) -> int:
    if outcome not in _DONE:
        lines = (
            [] if outcome == "unconfirmed" else ["Nothing was changed." if changes else "There is nothing to change."]
        )
    listed = [{"file": str(one.file), "action": _action(one), "diff": one.diff} for one in changes]
    print_report({"outcome": outcome, "changes": listed, **more}, lines, json)
    if outcome == "unconfirmed":
        raise ClewError("nothing was changed, since there is nobody to ask; add --yes to make these changes")
    return int(outcome == "declined")


def _action(change: FileChange) -> str:
    return "create" if change.before is None else "delete" if change.after is None else "edit"
