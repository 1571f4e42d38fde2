"""The `clew` command.

`GROUPS` names the module of each command. The command is the function of the same name there, and its docstring is its
help. A module is imported only when one of its commands runs, so `clew --help` and `clew hook` load almost nothing.
"""

import sys

ABOUT = "A memory for long-running LLM agents."
GROUPS = {
    "Start here": {
        "install": ("install", "Add Clew to Claude Code, Codex or Gemini CLI."),
        "serve": ("serve", "Run a proxy that adds memory to an OpenAI, Anthropic or Ollama endpoint."),
        "recall": ("recall", "Search past runs and the library."),
        "remember": ("library", "Save a fact or a note in the library."),
        "ui": ("serve", "Browse runs and the library in a web browser."),
        "doctor": ("maintenance", "Check the store, the models and the installs, and say how to fix problems."),
    },
    "Connect an agent": {
        "wrap": ("serve", "Run one command with its model requests sent through Clew."),
        "mcp": ("serve", "Serve memory as MCP tools."),
        "hook": ("install", "Handle one hook event from a coding agent. `install` sets this up."),
        "uninstall": ("install", "Remove Clew from a coding agent's settings."),
    },
    "Work with runs": {
        "ask": ("recall", "Answer a question from memory."),
        "runs": ("runs", "List the recorded runs."),
        "show": ("runs", "Print a run, a step or an entry."),
        "import": ("runs", "Import agents' transcripts or Markdown notes."),
        "export": ("runs", "Write a run as ATIF or as a list of messages."),
        "replay": ("replay", "See what Clew would have sent for a recorded run, and what that saves."),
        "finish": ("runs", "Mark a run as ended, and say whether it succeeded."),
    },
    "Manage the library": {
        "tree": ("library", "List the library's folders and entries."),
        "review": ("library", "Approve or reject pending changes, and share private entries."),
        "undo": ("library", "Undo a change to the library."),
        "tidy": ("library", "Merge duplicates, flag problems, and archive unused entries."),
        "curate": ("library", "Have a language model save what matters in a run, a file or a text."),
        "apply": ("library", "Apply a JSON batch of operations to the library."),
    },
    "Learn from runs": {
        "learn": ("lessons", "Draw lessons from new runs."),
        "lessons": ("lessons", "List, explain, approve, retire or add lessons."),
        "promote": ("promote", "Turn a lesson into a check, skill or instruction, or adopt a search's finalist."),
        "coach": ("workshop", "Export training examples, train a small coach, and score coaches."),
    },
    "Measure and improve": {
        "spec": ("workshop", "Create or check a spec: the tasks to measure on, and how to score them."),
        "compare": ("compare", "Compare memory policies in paired trials on a spec."),
        "calibrate": ("compare", "Measure which dose of lessons suits a model."),
        "optimize": ("workshop", "Search for a harness that scores better on a spec."),
        "trust": ("promote", "Allow a harness's code to run on this machine."),
    },
    "Maintain the store": {
        "sync": ("recall", "Update the indexes, and enable search by meaning."),
        "forget": ("maintenance", "Erase an entry, a step, a run or a user for good."),
        "prune": ("maintenance", "Delete old runs, by age or by total size."),
        "costs": ("costs", "Show what Clew's own model calls have cost."),
    },
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    # An agent waits for its hook at every step, and would take the parser's exit status 2 for a refusal.
    if arguments[:1] == ["hook"] and not {"-h", "--help"} & set(arguments):
        from clew.integrations.hooks.client import serve

        serve(arguments[1:])
        sys.exit(0)
    if arguments in ([], ["-h"], ["--help"]):  # the parser's own help would take ten times as long to load
        print(_help())
        sys.exit(0)
    from clew.ui.cli.arguments import run_command

    sys.exit(run_command(arguments))


def _help() -> str:
    lines = [f"Usage: clew COMMAND\n\n{ABOUT}"]
    for title, group in GROUPS.items():
        lines += [f"\n{title}:", *(f"  {name:10} {summary}" for name, (_, summary) in group.items())]
    return "\n".join([*lines, "\nRun `clew COMMAND --help` for its options, or `clew --version` for the version."])
