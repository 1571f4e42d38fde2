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
    "serve": ("proxying", "Run a proxy that gives an OpenAI, Anthropic or Ollama endpoint a memory."),
    "wrap": ("proxying", "Run a command with its base URLs pointed at a proxy of its own."),
    "install": ("installing", "Set up hooks and MCP in Claude Code, Codex or Gemini CLI."),
    "uninstall": ("installing", "Take Clew out of an agent's settings again."),
    "hook": ("hooking", "Answer one hook event of an agent. `install` sets it up."),
    "mcp": ("serving_mcp", "Serve memory as MCP tools."),
    "ui": ("viewing", "Show the store in a browser."),
    "replay": ("replaying", "Run the loop over a recorded run, and report."),
    "import": ("importing", "Bring agents' transcripts, or Markdown notes, into the store."),
    "export": ("importing", "Write a run as ATIF or as a list of messages."),
    "recall": ("recalling", "Find the entries and steps that answer a question."),
    "ask": ("asking", "Answer a question from memory."),
    "remember": ("curating", "File a text in the library."),
    "curate": ("curating", "Have a language model file what matters in a run, a file or a text."),
    "apply": ("curating", "Carry out a batch of operations on the library."),
    "tree": ("tree", "Show the library."),
    "review": ("reviewing", "Approve or reject what waits, and share private entries."),
    "undo": ("reviewing", "Take back a change to the library."),
    "tidy": ("tidying", "Merge duplicates, flag what needs a person, and archive what has decayed."),
    "forget": ("forgetting", "Remove an entry, a step or a run from everywhere."),
    "learn": ("learning", "Draw lessons from the runs that have not been read yet."),
    "lessons": ("teaching", "List and explain lessons, and approve or retire one."),
    "coach": ("coaching", "Make examples for a small coach, train it, and score any coach."),
    "spec": ("speccing", "Write a domain spec to fill in, or check one."),
    "compare": ("comparing", "Run paired trials of policies on a spec, and report the differences."),
    "calibrate": ("calibrating", "Measure which dose of lessons a model should get."),
    "optimize": ("optimizing", "Search for a better harness on a spec's search split."),
    "promote": ("promoting", "Keep a search's finalist if it wins, or make a lesson a check, skill or instruction."),
    "trust": ("trusting", "Let a harness's code run on this machine."),
    "sync": ("recalling", "Complete the indexes, and add search by meaning."),
    "runs": ("browsing", "List the runs in the store."),
    "show": ("browsing", "Show a run, or open a ref."),
    "finish": ("browsing", "Record that a run has ended, and how."),
    "prune": ("pruning", "Delete old runs, by age or by size."),
    "doctor": ("doctoring", "Check the store, the models and the installs, and say how to mend them."),
    "costs": ("costs", "Show what language models have used, against the daily cap."),
}


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    # An agent waits for its hook at every step, and takes a parser's status 2 for a refusal.
    if arguments[:1] == ["hook"] and not {"-h", "--help"} & set(arguments):
        from clew.hooks.client import serve

        serve(arguments[1:])
        sys.exit(0)
    if arguments in ([], ["-h"], ["--help"]):  # loading and drawing the parser's own would take ten times as long
        print(_overview())
        sys.exit(0)
    from clew.cli.parsing import run

    run(_COMMANDS, arguments)


def _overview() -> str:
    width = max(map(len, _COMMANDS))
    return _OVERVIEW.format("\n".join(f"  {name:{width}}  {summary}" for name, (_, summary) in _COMMANDS.items()))
