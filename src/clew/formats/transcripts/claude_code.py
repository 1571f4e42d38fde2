"""Claude Code's session files. A session is a run, and so is each of its subagents."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from clew.decoding import Object, dig, text
from clew.formats.messages import Message
from clew.formats.recording import Recording, RunBuilder
from clew.formats.transcripts import anthropic


def detect(record: Object) -> bool:
    return record.get("type") in ("user", "assistant") and dig(record, "message", "role") is not None


def read(source: Iterable[Object]) -> Iterator[Recording]:
    drafts: defaultdict[str, RunBuilder] = defaultdict(RunBuilder)
    owners: dict[str, str] = {}  # each record's run, by its uuid
    replies: dict[tuple[str, str], Message | None] = {}  # by run and message id: a reply takes a line for each block
    for record in source:
        uuid = text(record.get("uuid"))
        if uuid in owners:
            continue  # written again when the session was resumed
        run = _run_of(record, owners)
        if uuid:
            owners[uuid] = run
        time, message = record.get("timestamp"), record.get("message")
        if dig(record, "attachment", "type") == "queued_command":  # typed while the agent was at work
            drafts[run].say("user", dig(record, "attachment", "prompt"), time)
        elif record.get("type") in ("user", "assistant") and isinstance(message, dict):
            key = run, text(message.get("id"))
            made = anthropic.add(drafts[run], {"role": record["type"], **message}, time, replies.get(key))
            if message.get("id"):
                replies[key] = made
            if message.get("model") not in (None, "<synthetic>"):
                drafts[run].model = message["model"]
    return (draft.finish(run) for run, draft in drafts.items())


def _run_of(record: Object, owners: dict[str, str]) -> str:
    session = text(record.get("sessionId") or record.get("session_id"))
    if not record.get("isSidechain"):
        return session
    if agent := record.get("agentId"):
        return f"{session}.{agent}"
    # Early versions name no agent, and mix several in one file: each is a chain of parents with a root of its own.
    inherited = owners.get(text(record.get("parentUuid")), session)
    return inherited if inherited != session else f"{session}.{text(record.get('uuid'))[:8]}"
