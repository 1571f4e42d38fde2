"""The `clew` command. Each command's module is imported only when it runs.

`_COMMANDS` says which module has each command: a function of its name, whose docstring is its help. A `*_report.py`
only prints. `parsing.py` runs the command, and `options.py`, `output.py` and `consent.py` have what commands share.
"""

import sys

_OVERVIEW = """Usage: clew COMMAND

A memory for long-running LLM agents.

{}

`clew COMMAND --help` gives a command's options, and `clew --version` the version."""
_COMMANDS = {
    "serve": ("serve", "Run a proxy that gives an OpenAI, Anthropic or Ollama endpoint a memory."),
    "wrap": ("serve", "Run a command with its base URLs pointed at a proxy of its own."),
    "install": ("install", "Set up hooks and MCP in Claude Code, Codex or Gemini CLI."),
    "uninstall": ("install", "Take Clew out of an agent's settings again."),
    "hook": ("install", "Answer one hook event of an agent. `install` sets it up."),
    "mcp": ("serve", "Serve memory as MCP tools."),
    "ui": ("serve", "Show the store in a browser."),
    "replay": ("replay", "Run the loop over a recorded run, and report."),
    "import": ("runs", "Bring agents' transcripts, or Markdown notes, into the store."),
    "export": ("runs", "Write a run as ATIF or as a list of messages."),
    "recall": ("recall", "Find the entries and steps that answer a question."),
    "ask": ("recall", "Answer a question from memory."),
    "remember": ("library", "File a text in the library."),
    "curate": ("library", "Have a language model file what matters in a run, a file or a text."),
    "apply": ("library", "Carry out a batch of operations on the library."),
    "tree": ("library", "Show the library."),
    "review": ("lessons", "Approve or reject what waits, and share private entries."),
    "undo": ("lessons", "Take back a change to the library."),
    "tidy": ("library", "Merge duplicates, flag what needs a person, and archive what has decayed."),
    "forget": ("maintenance", "Remove an entry, a step or a run from everywhere."),
    "learn": ("lessons", "Draw lessons from the runs that have not been read yet."),
    "lessons": ("lessons", "List and explain lessons, and approve or retire one."),
    "coach": ("workshop", "Make examples for a small coach, train it, and score any coach."),
    "spec": ("workshop", "Write a domain spec to fill in, or check one."),
    "compare": ("compare", "Run paired trials of policies on a spec, and report the differences."),
    "calibrate": ("compare", "Measure which dose of lessons a model should get."),
    "optimize": ("workshop", "Search for a better harness on a spec's search split."),
    "promote": ("promote", "Keep a search's finalist if it wins, or make a lesson a check, skill or instruction."),
    "trust": ("promote", "Let a harness's code run on this machine."),
    "sync": ("recall", "Complete the indexes, and add search by meaning."),
    "runs": ("runs", "List the runs in the store."),
    "show": ("runs", "Show a run, or open a ref."),
    "finish": ("runs", "Record that a run has ended, and how."),
    "prune": ("prune", "Delete old runs, by age or by size."),
    "doctor": ("doctor", "Check the store, the models and the installs, and say how to mend them."),
    "costs": ("maintenance", "Show what language models have used, against the daily cap."),
}


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    # An agent waits for its hook at every step, and takes a parser's status 2 for a refusal.
    if arguments[:1] == ["hook"] and not {"-h", "--help"} & set(arguments):
        from clew.integrations.hooks.client import serve

        serve(arguments[1:])
        sys.exit(0)
    if arguments in ([], ["-h"], ["--help"]):  # loading and drawing the parser's own would take ten times as long
        print(_overview())
        sys.exit(0)
    from clew.ui.cli.arguments import run

    run(_COMMANDS, arguments)


def _overview() -> str:
    width = max(map(len, _COMMANDS))
    return _OVERVIEW.format("\n".join(f"  {name:{width}}  {summary}" for name, (_, summary) in _COMMANDS.items()))
