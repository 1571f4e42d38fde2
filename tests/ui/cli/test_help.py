import pytest

from clew.ui.cli import COMMANDS


def test_help_starts_with_six_commands_and_lists_every_one_once(clew):
    groups = [block.splitlines() for block in clew("--help")[1].split("\n\n") if ":\n" in block]
    listed = [[line.split()[0] for line in group[1:]] for group in groups]
    assert listed[0] == ["install", "serve", "recall", "remember", "ui", "doctor"]
    assert sorted(name for group in listed for name in group) == sorted(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_its_own_help(clew, command):
    status, output, _ = clew(command, "--help")
    assert status == 0 and f"clew {command}" in output
