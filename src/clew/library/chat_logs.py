"""The old name, until its caller has moved."""

from clew.ledger.chats import is_chat_log as is_chat_log
