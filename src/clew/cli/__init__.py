"""The `clew` command. Each command's module is imported only when it runs."""

import keyword
import logging
import os
import sys

from cyclopts import App, CycloptsError

from clew.errors import ClewError

_COMMANDS = {
    "serve": ("proxying", "Run a proxy that gives a Chat Completions endpoint a memory."),
    "wrap": ("proxying", "Run a command with its OpenAI base URL pointed at a proxy of its own."),
    "install": ("installing", "Set up hooks and MCP in Claude Code, Codex or Gemini CLI."),
    "uninstall": ("installing", "Take Clew out of an agent's settings again."),
    "hook": ("hooking", "Answer one hook event of an agent. `install` sets it up."),
    "mcp": ("serving_mcp", "Serve memory as MCP tools."),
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
    "coach": ("coaching", "Make examples for a small coach, train it, and score any coach."),
    "sync": ("recalling", "Complete the indexes, and add search by meaning."),
    "runs": ("browsing", "List the runs in the store."),
    "show": ("browsing", "Show a run, or open a ref."),
    "finish": ("browsing", "Record that a run has ended, and how."),
    "costs": ("costs", "Show what language models have used, against the daily cap."),
}


def main(arguments: list[str] | None = None) -> None:
    app = App(name="clew", help="A memory for long-running LLM agents.", result_action="return_value", version=_version)
    for order, (name, (module, summary)) in enumerate(_COMMANDS.items()):
        function = f"{name}_" if keyword.iskeyword(name) else name
        app.command(f"clew.cli.{module}:{function}", name=name, help=summary, sort_key=order)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("clew: %(message)s"))
    handler.addFilter(_NotAgain())
    logging.getLogger("clew").handlers = [handler]
    try:
        status = app(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        status = _fail(f"{' '.join(str(error).split())} See --help.", 2)
    except ClewError as error:
        status = _fail(str(error), 1)
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        status = 0
    except OSError as error:
        status = _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    sys.exit(status or 0)


def _version() -> str:
    from importlib.metadata import version

    return version("clew-memory")


def _fail(message: str, status: int) -> int:
    print(f"clew: {message}", file=sys.stderr)
    return status


class _NotAgain(logging.Filter):
    """A proxy meets the same trouble at every request; a person needs to hear of it only now and then."""

    QUIET_SECONDS = 600

    def __init__(self) -> None:
        super().__init__()
        self._said: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        self._said = {text: at for text, at in self._said.items() if record.created - at < self.QUIET_SECONDS}
        return self._said.setdefault(record.getMessage(), record.created) is record.created
