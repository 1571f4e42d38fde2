import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from repositories import markdown, write

from clew.ledger.chats import is_chat_log

ASK, REPLY = "Rename the loader", "Renamed to reader.py."
LOGS = {
    "aider": f"# aider chat started at 2026-03-01 10:00:00\n\n#### {ASK}\n\n{REPLY}\n",
    "specstory": f"# Loader\n\n_**User (2026-03-01 10:00Z)**_\n\n{ASK}\n\n---\n\n_**Agent (model x)**_\n\n{REPLY}\n",
    "cursor": f"# Loader\n_Exported on 3/1/2026_\n\n---\n\n**User**\n\n{ASK}\n\n---\n\n**Cursor**\n\n{REPLY}\n",
    "cline": f"**User:**\n\n<task>\n{ASK}\n</task>\n\n---\n\n**Assistant:**\n\n{REPLY}\n",
    "gemini": f"## USER 🧑‍💻\n\n{ASK}\n\n---\n\n## MODEL ✨\n\n{REPLY}\n",
    "copilot": f"ana42: {ASK}\n\nGitHub Copilot: {REPLY}\n",
    "browser": f"You said:\n{ASK}\nChatGPT said:\n{REPLY}\n",
    "terminal": f"> {ASK}\n\n⏺ Bash(git mv loader.py reader.py)\n  ⎿ done\n\n⏺ {REPLY}\n",
    "callouts": f"> [!user]\n> {ASK}\n\n> [!assistant]\n> {REPLY}\n",
    "tags": f"<user>\n{ASK}\n</user>\n<assistant>\n{REPLY}\n</assistant>\n",
    "timed roles": f"[2026-03-01 10:00] user: {ASK}\n[2026-03-01 10:01] assistant: {REPLY}\n",
    "chinese": f"用户：{ASK}\n助手：{REPLY}\n",
    "messenger": f"01/03/26, 10:02 - Ana: {ASK}\n01/03/26, 10:03 - Bo Li: {REPLY}\n01/03/26, 10:04 - Ana: ok\n",
    "slack": f"Ana Silva  10:02 AM\n{ASK}\nBo  10:03 AM\n{REPLY}\nAna Silva  10:04 AM\nok\n",
    "names": f"**Ana:** {ASK}, please.\n\n**Jarvis:** {REPLY}\n\n**Ana:** Does it run?\n\n**Jarvis:** Yes.\n",
    "headings": f"## Ana\n\n{ASK}, please.\n\n## Jarvis\n\n{REPLY}\n\n## Ana\n\nDoes it run?\n\n## Jarvis\n\nYes.\n",
}
NOTES = {
    "prose": "# Users\n\nThe user asks, and the assistant replies.\nUser accounts expire.\nAssistant roles do not.\n",
    "sample": "# Prompts\n\nThe format is:\n\n```\nUser: hello\nAssistant: hi\n```\n",
    "questions": "Q: Can I deploy on Friday?\nA: No.\n\nQ: Who do I ask?\nA: Ana.\n",
    "form": "## Web\nOwner: Ana\nPort: 80\n\n## Mail\nOwner: Bo\nPort: 25\n",
    "settings": "# Staging\n\nHost: db1\nUser: postgres\nModel: PowerEdge R650\nPort: 5433\n",
    "agents": "# Agents\n\nClaude: has hooks.\nCodex: has hooks too.\n",
}


def test_a_chat_log_of_any_tool_is_imported_as_private_and_the_notes_beside_it_are_shared(tmp_path, home, clew):
    for name, text in (LOGS | NOTES).items():
        write(tmp_path / "notes" / f"{name}.md", text)
    entries = json.loads(clew("import", tmp_path / "notes", "--json")[1])["notes"]["entries"]
    assert {one["source"][6:-3] for one in entries if one["private"]} == set(LOGS)
    assert not [name for name, data in markdown(home / "library").items() if ASK.encode() in data]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_log_that_is_named_alone_is_private_and_can_be_recalled(tmp_path, memory, clew, encoding):
    clew("import", write(tmp_path / "monday.md", LOGS["cline"].replace("\n", "\r\n").encode(encoding)))
    assert memory.entry(memory.recall("rename loader")[0].ref).private


def test_a_log_that_is_remembered_is_private(memory):
    assert memory.entry(memory.remember(LOGS["browser"]).ref).private


def test_the_doctor_names_a_log_that_is_shared_already(home, clew):
    write(home / "library/notes/old/monday.md", LOGS["aider"])
    assert "chat-log" in clew("doctor", "--json")[1]


@given(st.text("ab:>*#[ \n`1"), st.sampled_from(sorted(LOGS.keys() - {"copilot", "names", "headings"})))
def test_a_log_is_known_whatever_follows_it(rest, tool):
    assert is_chat_log(f"{LOGS[tool]}\n{rest}")
