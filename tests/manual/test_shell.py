import json
import os
import re
import shlex
import shutil

import pytest
from cyclopts import CycloptsError
from histories import outgrowing
from manual.pages import CHECKOUT, PAGES, blocks, inline

from clew.ui.cli.arguments import parser

APP = parser()
NOT_RUN = {"serve", "ui", "wrap", "calibrate"}  # they run until they are stopped, or need an agent or a model
ADDED = {"install": ["--yes"], "optimize": ["--candidates", "1"]}
NO_WINNER = "does better than the start"  # what `promote` says after so short a search


def commands(page):
    """The words after each `clew` that begins a command in a shell block."""
    for block in blocks(page, "sh", "bash", "console"):
        text = re.sub(r"\\\n|\n +(?=\[)", " ", block.content)
        for line in re.findall(r"^(?:\$ )?(clew .*)", text, re.MULTILINE):
            yield from (shlex.split(part, comments=True)[1:] for part in line.split(" && ") if part.startswith("clew "))


def spelt_out(words):
    """A synopsis with all that is optional, once for each alternative."""
    words = ["1" if word == "N" else word for word in (re.sub(r"[][]", "", word) for word in words)]
    choices = [word.split("|") if re.fullmatch(r"[\w|-]+", word) else [word] for word in words]
    for turn in range(max(map(len, choices))):
        yield [each[turn % len(each)] for each in choices]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_command_in_a_block_parses(page):
    for words in commands(page):
        for arguments in spelt_out(words):
            assert arguments[0] in APP, shlex.join(arguments)
            try:
                APP.parse_args(arguments, exit_on_error=False, print_error=False)
            except CycloptsError as error:
                pytest.fail(f"clew {shlex.join(arguments)}: {error}")


def test_a_command_in_a_sentence_exists_with_its_options():
    wrong = []
    for page in PAGES:
        for token in inline(page, "code_inline"):
            if re.match(r"clew [a-z]", token.content):
                _, apps, rest = APP.parse_commands(token.content.partition(" -- ")[0].split()[1:])
                known = {"--help"} | options(apps[-1])
                if apps[-1] is APP or set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(rest))) - known:
                    wrong.append(f"{page.name}: {token.content}")
    assert not wrong


def options(command):
    arguments = command.assemble_argument_collection() if command.default_command else []
    return {name for argument in arguments for name in argument.names}


def test_the_readme_runs_from_top_to_bottom(clew, tmp_path, monkeypatch):
    user, project = tmp_path / "user", tmp_path / "project"
    for folder in (transcripts := user / ".claude/projects/my-project", user / "notes", project / ".git"):
        folder.mkdir(parents=True)
    shutil.copytree(CHECKOUT / "examples", project / "examples")
    for name, task in {"searched": "Mend it.", "held-out": "Look."}.items():  # the opening decides a run's split
        (transcripts / f"{name}.json").write_text(json.dumps(outgrowing(task)))
    (user / "notes/redis.md").write_text("# Redis\n\nWe left Redis for Postgres.\n")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(user))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(project)
    said = {}
    for command, *words in commands(CHECKOUT / "README.md"):
        if command not in NOT_RUN:
            status, said[command], errors = clew(command, *map(os.path.expanduser, words), *ADDED.get(command, ()))
            assert status == 0 or NO_WINNER in errors, f"clew {command}: {errors}"
    assert "5433" in said["ask"]
