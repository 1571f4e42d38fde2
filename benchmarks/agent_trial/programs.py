"""How each coding agent is set up and started, and how a model asks it for things."""

import json
from pathlib import Path
from typing import Any

from standin import Request

Move = tuple[str, dict[str, Any]]  # a tool's name, and its arguments


class ClaudeCode:
    name = "claude-code"
    transcripts = ".claude/projects"
    own_refusals = 1  # after its own compaction it resends old thinking once, with or without Clew

    def __init__(self, path: str, home: Path, project: Path) -> None:
        self._project = project
        self._command = [path, "--permission-mode", "acceptEdits", "--allowedTools", "Bash,Agent,mcp__clew"]

    def environment(self, root: str | None) -> dict[str, str]:
        quiet = dict.fromkeys(["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY"], "1")
        small = {"CLAUDE_CODE_MAX_OUTPUT_TOKENS": "4096"}  # in keeping with the trial's window
        return quiet | small | {"ANTHROPIC_API_KEY": "dummy"} | ({"ANTHROPIC_BASE_URL": root} if root else {})

    def start(self, prompt: str) -> list[str]:
        return [*self._command, "-p", prompt]

    def resume(self, prompt: str) -> list[str]:
        return [*self._command, "--continue", "-p", prompt]

    def compact(self, prompt: str) -> list[list[str]]:
        return [self.resume("/compact"), self.resume(prompt)]

    def shell(self, command: str) -> Move:
        return "Bash", {"command": command}

    def write(self, file: str, line: str) -> Move:
        return "Write", {"file_path": str(self._project / file), "content": f"{line}\n"}

    def delegate(self, task: str) -> list[Move]:
        return [("Agent", {"description": "Count", "prompt": task, "run_in_background": False})]

    def recall(self, query: str) -> list[Move]:
        return [("ToolSearch", {"query": "select:mcp__clew__recall"}), ("mcp__clew__recall", {"query": query})]

    def is_subagent(self, request: Request) -> bool:
        return "x-claude-code-agent-id" in request.headers

    def is_compaction(self, request: Request) -> bool:
        said = [message["content"] for message in request.history if message["role"] == "user"]
        return "<summary> block" in said[-1]


class Codex:
    """Its default model runs tools from JavaScript."""

    name = "codex"
    transcripts = ".codex/sessions"
    own_refusals = 0

    def __init__(self, path: str, home: Path, project: Path) -> None:
        self._config, self._project = home / ".codex/config.toml", project
        # The flag stands for the person who trusts Clew's hooks in /hooks.
        self._command = [path, "exec", "--dangerously-bypass-hook-trust", "--sandbox", "danger-full-access"]

    def environment(self, root: str | None) -> dict[str, str]:
        lines = ["check_for_update_on_startup = false", "analytics.enabled = false"]
        lines.append(f'projects.{json.dumps(str(self._project))}.trust_level = "trusted"')
        if root:
            provider = f'{{name = "trial", base_url = "{root}/v1", env_key = "CODEX_API_KEY"}}'
            lines += ['model_provider = "trial"', f"model_providers.trial = {provider}"]
        self._config.parent.mkdir(exist_ok=True)
        self._config.write_text("\n".join(lines) + "\n")
        return {"CODEX_API_KEY": "dummy"}

    def start(self, prompt: str) -> list[str]:
        return [*self._command, prompt]

    def resume(self, prompt: str) -> list[str]:
        return [*self._command, "resume", "--last", prompt]

    def compact(self, prompt: str) -> list[list[str]]:
        self._config.write_text("model_auto_compact_token_limit = 2000\n" + self._config.read_text())
        return [self.resume(prompt)]

    def shell(self, command: str) -> Move:
        return self._call("exec_command", {"cmd": command})

    def write(self, file: str, line: str) -> Move:
        return self._call("apply_patch", f"*** Begin Patch\n*** Add File: {file}\n+{line}\n*** End Patch")

    def delegate(self, task: str) -> list[Move]:
        spawn = {"task_name": "count", "message": task, "fork_turns": "none"}
        return [("collaboration.spawn_agent", spawn), ("collaboration.wait_agent", {})]

    def recall(self, query: str) -> list[Move]:
        listing = "functions.exec", {"input": "text(ALL_TOOLS.map(tool => tool.name))"}
        return [listing, self._call("mcp__clew__recall", {"query": query})]

    def is_subagent(self, request: Request) -> bool:
        return "x-codex-parent-thread-id" in request.headers

    def is_compaction(self, request: Request) -> bool:
        return json.loads(request.headers["x-codex-turn-metadata"])["request_kind"] == "compaction"

    def _call(self, tool: str, argument: Any) -> Move:
        return "functions.exec", {"input": f"text(await tools.{tool}({json.dumps(argument)}))"}


class GeminiCli:
    name = "gemini"
    transcripts = ".gemini/tmp"
    own_refusals = 0

    def __init__(self, path: str, home: Path, project: Path) -> None:
        self._file, self._project = home / ".gemini/settings.json", project
        self._command = [path, "--yolo", "--model", "gemini-2.5-pro"]

    def environment(self, root: str | None) -> dict[str, str]:
        self._set(
            security={"auth": {"selectedType": "gemini-api-key"}},
            privacy={"usageStatisticsEnabled": False},
            telemetry={"enabled": False},
            general={"enableAutoUpdate": False},
        )
        return {"GOOGLE_GEMINI_BASE_URL": root, "GEMINI_API_KEY": "dummy", "GEMINI_CLI_TRUST_WORKSPACE": "true"}

    def start(self, prompt: str) -> list[str]:
        return [*self._command, "--prompt", prompt]

    def resume(self, prompt: str) -> list[str]:
        return [*self.start(prompt), "--resume", "latest"]

    def compact(self, prompt: str) -> list[list[str]]:
        self._set(model={"compressionThreshold": 0.001})
        return [self.resume(prompt)]

    def shell(self, command: str) -> Move:
        return "run_shell_command", {"command": command}

    def write(self, file: str, line: str) -> Move:
        return "write_file", {"file_path": str(self._project / file), "content": f"{line}\n"}

    def delegate(self, task: str) -> list[Move]:
        return [("invoke_agent", {"agent_name": "generalist", "prompt": task})]

    def recall(self, query: str) -> list[Move]:
        return [("mcp_clew_recall", {"query": query})]

    def is_subagent(self, request: Request) -> bool:
        return "complete_task" in request.tools

    def is_compaction(self, request: Request) -> bool:
        return not request.tools

    def _set(self, **settings: Any) -> None:
        self._file.parent.mkdir(exist_ok=True)
        before = json.loads(self._file.read_text()) if self._file.exists() else {}
        self._file.write_text(json.dumps(before | settings))


Program = ClaudeCode | Codex | GeminiCli
PROGRAMS = {program.name: program for program in (ClaudeCode, Codex, GeminiCli)}
