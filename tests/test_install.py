"""What a default install holds. benchmarks/installs.py makes real ones, which takes minutes."""

import re
import subprocess
import sys
import tomllib
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

CHECKOUT = Path(__file__).parents[1]
LARGEST = 300_000_000  # bytes
WITH_AN_EXTRA = {"integrations", "training", "search", "clients.py", "conversation.py"}  # folders and files
IMPORT = re.compile(r"^(?:import (\w+)[\w.]*(?: as \w+)?(?:  #.*)?$|from (\w+)[\w.]* import )", re.MULTILINE)


@cache
def default_files():
    """Those of every package that pip brings with no extra."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    files, waiting = {}, [(line, set()) for line in project["dependencies"]]
    while waiting:
        line, extras = waiting.pop()
        wanted = Requirement(line)
        applies = not wanted.marker or any(wanted.marker.evaluate({"extra": extra}) for extra in {"", *extras})
        if applies and (package := distribution(wanted.name)).name not in files:
            files[package.name] = package.files
            waiting += [(line, wanted.extras) for line in package.requires or ()]
    return [file for each in files.values() for file in each]


def test_the_default_install_is_light():
    own = [file for file in (CHECKOUT / "src").rglob("*") if file.is_file()]
    assert sum(Path(file).stat().st_size for file in [*own, *(file.locate() for file in default_files())]) < LARGEST


def test_the_default_install_has_all_that_its_modules_import():
    there = {file.parts[0].partition(".")[0] for file in default_files()} | sys.stdlib_module_names | {"clew"}
    for file in (CHECKOUT / "src").rglob("*.py"):
        if not WITH_AN_EXTRA & {file.parent.name, file.name}:
            assert {"".join(found) for found in IMPORT.findall(file.read_text(encoding="utf-8"))} <= there, file


def test_help_loads_nothing_but_the_list_of_commands():
    code = "import sys; had = set(sys.modules)\nfrom clew.ui.cli import main\ntry: main(['--help'])\n"
    code += "finally: print(*sorted(sys.modules.keys() - had))"
    *shown, loaded = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert any(line.split()[:1] == ["recall"] for line in shown)
    assert {name for name in loaded.split() if name.partition(".")[0] not in sys.stdlib_module_names} == {
        "clew",
        "clew.ui",
        "clew.ui.cli",
    }


@pytest.mark.parametrize("command", ["runs", "show r:1", "tree", "costs"])
def test_a_command_that_only_looks_loads_neither_the_loop_nor_the_readers_of_steps(memory, command):
    memory.add_run([{"role": "user", "content": "Hello."}], id="r")
    code = "import sys\nfrom clew.ui.cli import main\ntry: main(sys.argv[1:])\nfinally: print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, *command.split()], text=True).split()
    assert not {"clew.memory", "clew.coach", "clew.upkeep", "clew.ledger.speakers"} & set(loaded)
