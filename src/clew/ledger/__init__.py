"""What a run's steps say and do, read with no model. Start at `reading.py`, then `ledger.py`.

Each question has one judge:

- Whose words are these? `speakers`, with `pastes`, `lead_ins` and `chats` for what the user only handed over.
- What does this call do, and how did it end? `calls`, on `shell` and `programs.toml`; and `results`.
- Does this replace that? `supersession`. `revisions` puts the question to a run's statements.
- Is this a standing rule? `rules`, with `bans` for what one forbids.
- Does the source support this? `grounding`.

The classes of words that they share are in `english`.
"""
