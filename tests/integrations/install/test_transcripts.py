import hashlib
import json
import re

import pytest


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def session(user, save):
    """Leave a transcript where the agent would."""

    def session(agent, id, folder, said="Use tabs."):
        message = {"role": "user", "content": said}
        if agent == "claude-code":
            file = user / ".claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", str(folder)) / f"{id}.jsonl"
            save(file, lines({"type": "user", "sessionId": id, "cwd": str(folder), "message": message}))
        elif agent == "codex":
            items = [{"type": "response_item", "payload": {"type": "message", **message}}] if said else []
            header = {"type": "session_meta", "payload": {"id": id, "cwd": str(folder)}}
            save(user / f".codex/sessions/2026/01/02/rollout-{id}.jsonl", lines(header, *items))
        else:
            name = hashlib.sha256(str(folder).encode()).hexdigest() if id == "root" else id
            chat = lines({"sessionId": id, "projectHash": "h"}, {"id": "1", "type": "user", "content": said})
            save(user / ".gemini/tmp" / name / "chats/session-1.jsonl", chat)
            if id != "root":
                save(user / ".gemini/tmp" / name / ".project_root", str(folder))

    return session


def runs(clew):
    return {run["id"] for run in json.loads(clew("runs", "--json")[1])}


@pytest.mark.parametrize("agent", ["claude-code", "codex", "gemini"])
def test_only_this_projects_transcripts_are_imported(clew, project, session, agent):
    (project / "vendor" / ".git").mkdir(parents=True)
    folders = {
        "root": project,
        "below": project / "web",
        "namesake": project.with_name("shop-web"),  # which Claude Code files with the one before
        "nested": project / "vendor",
        "above": project.parent,
    }
    for id, folder in folders.items():
        session(agent, id, folder, f"Use tabs in {id}.")
    status, output, _ = clew("install", agent, "--yes", "--import", "--json")
    assert status == 0 and json.loads(output)["imported"]["new_steps"] == 2
    assert runs(clew) == {"root", "below"}


def test_importing_is_asked_about_apart(clew, project, session, answer):
    session("codex", "monday", project)
    session("codex", "opened-and-closed", project, said="")
    assert "--import" in clew("install", "codex", "--yes")[1]
    answer("n", "y")
    clew("install", "codex", "--no-import")
    clew("install", "codex", "--import", "--dry-run")
    clew("install", "codex")
    assert not runs(clew)
    assert clew("install", "codex")[0] == 0 and runs(clew) == {"monday"}
