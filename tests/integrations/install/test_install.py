import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from clew.integrations.agents import AGENTS as ADAPTERS

AGENTS = ("claude-code", "codex", "gemini")
HOOKS = {"claude-code": ".claude/settings.local.json", "codex": ".codex/hooks.json", "gemini": ".gemini/settings.json"}
GEMINI = """// mine
{
    "mcpServers": {
        "db": {"command": "db", "env": {"PASS": "hunter-two"}} // the shop's
    },
    /* none yet */
    "hooks": {},
    "url": "http://a//b"
}"""
CODEX = """model = "m"  # mine

[mcp_servers.db]
command = "db"
env = { PASS = "hunter-two" }
"""
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell and modes")


def load(file):
    return json.loads(file.read_bytes())


def commands(file):
    groups = [group for groups in load(file)["hooks"].values() for group in groups]
    return [handler["command"] for group in groups for handler in group["hooks"]]


@pytest.mark.parametrize("scope", [(), ("--user",)])
@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.fault("stray-files")
def test_installing_twice_is_installing_once_and_uninstalling_leaves_nothing(clew, disk, agent, scope):
    before = disk()
    assert clew("install", agent, "--yes", *scope)[0] == 0
    once = disk()
    status, output, _ = clew("install", agent, *scope)
    assert status == 0 and "already" in output and disk() == once != before
    assert clew("uninstall", agent, "--yes", *scope)[0] == 0
    assert disk() == before


@pytest.mark.parametrize("agent", AGENTS)
def test_each_subscription_gets_a_hook_in_the_agents_own_unit_of_time(clew, project, agent):
    clew("install", agent, "--yes")
    timeouts = {
        event: group["hooks"][0]["timeout"] for event, (group,) in load(project / HOOKS[agent])["hooks"].items()
    }
    assert timeouts == {event: s * (1000 if agent == "gemini" else 1) for event, s in ADAPTERS[agent].events.items()}


def test_claude_code_gets_nothing_that_teammates_share(clew, project, user, monkeypatch, started_as):
    script = started_as("bin")
    (project / "src").mkdir()
    monkeypatch.chdir(project / "src")
    clew("install", "claude-code", "--yes")
    server = load(user / ".claude.json")["projects"][project.as_posix()]["mcpServers"]["clew"]
    assert (server["command"], server["args"]) == (script.as_posix(), ["mcp"])
    assert {path.name for path in project.glob("*")} == {".git", ".claude", "src"}
    assert "**/.claude/settings.local.json" in (project / ".git/info/exclude").read_text().splitlines()


@pytest.mark.parametrize(
    ("agent", "variable", "files"),
    [
        ("claude-code", "CLAUDE_CONFIG_DIR", {"settings.json", ".claude.json"}),
        ("codex", "CODEX_HOME", {"hooks.json", "config.toml"}),
        ("gemini", "GEMINI_CLI_HOME", {".gemini/settings.json"}),
    ],
)
def test_an_agents_home_is_where_its_variable_says(clew, disk, tmp_path, monkeypatch, save, agent, variable, files):
    before, elsewhere = disk(), save(tmp_path / "elsewhere" / "other", "").parent
    monkeypatch.setenv(variable, str(elsewhere))
    clew("install", agent, "--user", "--yes")
    assert all((elsewhere / name).is_file() for name in files) and disk() == before


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("agent", "name", "text"),
    [("gemini", HOOKS["gemini"], GEMINI), ("codex", ".codex/config.toml", CODEX)],
    ids=["json", "toml"],
)
def test_a_file_stays_as_it_was_written(clew, project, disk, save, agent, name, text, codec, ending):
    file = save(project / name, text.replace("\n", ending).encode(codec))
    before = disk()
    assert "hunter-two" not in clew("install", agent, "--yes")[1]
    after = file.read_bytes().decode(codec)
    assert file.read_bytes()[:2] == before[file][:2] and after.count("\n") == after.count(ending)
    rest = iter(after)
    assert all(character in rest for character in text) and "clew" in after
    assert "hunter-two" not in clew("uninstall", agent, "--yes")[1]
    assert disk() == before


@pytest.mark.parametrize("text", ["", "\n", "{}", "{ }\n", '{"hooks":{"Stop":[]}}', '{\n\t"a": 1\n}', None])
def test_what_was_there_but_empty_comes_back(clew, project, disk, save, text):
    (project / ".codex").mkdir()
    if text is not None:
        save(project / HOOKS["codex"], text)
        save(project / ".codex/config.toml", "")
    before = disk()
    clew("install", "codex", "--yes")
    assert len(commands(project / HOOKS["codex"])) == len(ADAPTERS["codex"].events)
    clew("uninstall", "codex", "--yes")
    assert disk() == before


def test_what_was_added_since_and_the_store_outlast_an_uninstall(clew, project, memory):
    clew("install", "codex", "--yes")
    memory.remember("Lunch is at noon.", "a/b/c.md")
    settings, own = load(project / HOOKS["codex"]), {"type": "command", "command": "notify"}
    settings["hooks"]["Stop"][0]["hooks"].append(own)
    (project / HOOKS["codex"]).write_text(json.dumps(settings, indent=4))
    with (project / ".codex/config.toml").open("a") as file:
        file.write('\n[mcp_servers.clew.env]\nA = "1"\n\n# About the next.\n[tui]\nb = 2\n')
    clew("uninstall", "codex", "--yes")
    assert load(project / HOOKS["codex"]) == {"hooks": {"Stop": [{"hooks": [own]}]}}
    assert (project / ".codex/config.toml").read_text().strip() == "# About the next.\n[tui]\nb = 2"
    assert memory.entry("a/b/c.md")


def test_an_older_install_is_brought_up_to_date_and_keeps_the_persons_options(clew, project, save, started_as):
    old = [{"hooks": [{"type": "command", "command": "'/old place/clew' hook codex"}]}]
    save(project / HOOKS["codex"], json.dumps({"hooks": {"Stop": old * 2, "Gone": old}}))
    server = (
        '[mcp_servers.clew]\ncommand = "/old/clew"  # mine\nargs = ["mcp", "--private"]\nenv = {K = "hunter-two"}\n'
    )
    save(project / ".codex/config.toml", server)
    script = started_as("new")
    output = clew("install", "codex", "--yes")[1]
    assert commands(project / HOOKS["codex"]) == [f"{script} hook codex || exit 1"] * len(ADAPTERS["codex"].events)
    assert (project / ".codex/config.toml").read_text() == server.replace("/old/clew", str(script))
    assert "- mcp_servers.clew" in output and "hunter-two" not in output and "/hooks" in output


def test_a_server_named_clew_that_starts_something_else_is_left_alone(clew, project, save):
    theirs = {"mcpServers": {"clew": {"httpUrl": "http://127.0.0.1:2540/mcp"}}}
    file = save(project / HOOKS["gemini"], json.dumps(theirs))
    clew("install", "gemini", "--yes")
    assert load(file)["mcpServers"] == theirs["mcpServers"]
    clew("uninstall", "gemini", "--yes")
    assert load(file) == theirs


def test_servers_in_an_inline_table_get_one_more(clew, project, save):
    file = save(project / ".codex/config.toml", 'mcp_servers = { db = { command = "db" } }\n')
    clew("install", "codex", "--yes")
    assert tomllib.loads(file.read_text())["mcp_servers"].keys() == {"db", "clew"}
    clew("uninstall", "codex", "--yes")
    assert tomllib.loads(file.read_text()) == {"mcp_servers": {"db": {"command": "db"}}}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.toml", "model = "),
        ("config.toml", "mcp_servers = 3"),
        ("hooks.json", '{"hooks": {},}'),
        ("hooks.json", "// Codex takes no comments\n{}"),
        ("hooks.json", "[]"),
        ("hooks.json", '{"hooks": {"Stop": {}}}'),
        ("hooks.json", b'{"a": "\xe9"}'),
        ("hooks.json", "[" * 5000),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_read_stops_everything(clew, project, disk, save, name, content):
    file = save(project / ".codex" / name, content)
    before = disk()
    status, _, error = clew("install", "codex", "--yes")
    assert status == 1 and str(file) in error and error.count("\n") == 1 and disk() == before


def test_a_write_that_fails_takes_back_the_others(clew, disk, monkeypatch):
    before, replace = disk(), Path.replace

    def failing(draft, file):
        if file.name == "config.toml":
            raise OSError(28, "No space left on device")
        return replace(draft, file)

    monkeypatch.setattr(Path, "replace", failing)
    status, _, error = clew("install", "codex", "--yes")
    assert status == 1 and "No space" in error and disk() == before


@posix
def test_a_link_stays_a_link_and_a_mode_stays(clew, user, save):
    real = save(user / "dotfiles" / "gemini.json", '{"a": 1}')
    real.chmod(0o640)
    (user / ".gemini").mkdir()
    (link := user / ".gemini/settings.json").symlink_to(real)
    clew("install", "gemini", "--user", "--yes")
    assert link.is_symlink() and "hooks" in load(real) and real.stat().st_mode & 0o777 == 0o640


@posix
def test_a_file_that_was_moved_behind_a_link_is_emptied_and_not_deleted(clew, project, user):
    clew("install", "gemini", "--yes")
    (link := project / HOOKS["gemini"]).symlink_to(link.rename(user / "gemini.json"))
    clew("uninstall", "gemini", "--yes")
    assert load(link) == {}


@posix
@pytest.mark.parametrize("agent", AGENTS)
def test_the_command_needs_no_path_and_never_reads_as_a_block(clew, project, started_as, agent):
    script = started_as("""it's a "venv" `id`; ü""")
    clew("install", agent, "--yes")

    def run():
        done = subprocess.run(["/bin/sh", "-c", commands(project / HOOKS[agent])[0]], env={}, capture_output=True)
        return done.returncode, done.stdout.decode()

    assert run() == (0, f"hook {agent}\n")
    script.write_text("#!/bin/sh\nexit 2\n")
    assert run() == (1, "")
    script.unlink()
    assert run() == (1, "")
    clew("uninstall", agent, "--yes")
    assert not (project / HOOKS[agent]).exists()


def test_with_no_script_the_interpreter_is_named(clew, project, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    clew("install", "gemini", "--yes")
    server = load(project / HOOKS["gemini"])["mcpServers"]["clew"]
    assert Path(server["command"]).samefile(sys.executable) and server["args"][-3:] == ["-m", "clew", "mcp"]
    assert "already" in clew("install", "gemini")[1]


def test_nothing_changes_without_a_yes(clew, disk, answer):
    before = disk()
    status, output, error = clew("install", "gemini", "--import")
    assert status == 1 and "+ hooks.BeforeTool" in output and "--yes" in error
    status, output, _ = clew("install", "gemini", "--dry-run", "--yes", "--json")
    assert status == 0 and json.loads(output)["changes"][0]["action"] == "create"
    answer("")
    assert clew("install", "gemini")[0] == 1 and disk() == before


def test_what_the_agent_wrote_while_the_question_stood_is_kept(clew, user, save, answer):
    answer(lambda: save(user / ".claude.json", '{"starts": 7}') and "y")
    clew("install", "claude-code", "--user")
    assert load(user / ".claude.json").keys() == {"starts", "mcpServers"}


def test_a_folder_that_is_no_repository_gets_a_store_so_that_hooks_know_it(clew, user, monkeypatch):
    (folder := user / "essay").mkdir()
    monkeypatch.chdir(folder)
    assert "clew.toml" in clew("install", "gemini", "--yes")[1]
    (folder / ".clew/clew.toml").write_text("a broken store stops no uninstall")
    clew("uninstall", "gemini", "--yes")
    assert [path.name for path in folder.iterdir()] == [".clew"]


@pytest.mark.parametrize("place", ["worktree", "part"])
def test_claude_code_knows_a_project_by_its_main_worktree(clew, project, user, save, monkeypatch, place):
    save(project / ".git/worktrees/w/commondir", "../..\n")
    worktree = save(user / "w" / ".git", f"gitdir: {project}/.git/worktrees/w\n").parent
    part = save(project / "part/.clew/clew.toml", "broken").parents[1]
    monkeypatch.chdir(folder := worktree if place == "worktree" else part)
    clew("install", "claude-code", "--yes")
    assert list(load(user / ".claude.json")["projects"]) == [project.as_posix()]
    assert (folder / HOOKS["claude-code"]).exists() and (project / ".git/info/exclude").exists()


def test_the_home_folder_is_no_project(clew, user, monkeypatch):
    monkeypatch.chdir(user)
    status, _, error = clew("install", "codex", "--yes")
    assert status == 1 and "--user" in error


def test_an_install_of_the_other_scope_is_pointed_out(clew):
    clew("install", "codex", "--user", "--yes")
    assert "`clew uninstall codex --user`" in clew("install", "codex", "--yes")[1]
    assert "still set up for all your projects" in clew("uninstall", "codex", "--yes")[1]


@pytest.mark.parametrize("agent", ["claude-code", "codex", "gemini"])
def test_git_is_offered_nothing_that_names_this_machine(clew, project, agent):
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    assert clew("install", agent, "--yes")[0] == 0
    assert b"json" not in (seen := subprocess.check_output(["git", "status", "-s", "-uall"])) and b"toml" not in seen
