"""Which code may run on this machine. It is kept outside every store, since a clone can bring any file of one."""

import hashlib
import os
from pathlib import Path
from typing import Literal

from clew.errors import ClewError

# `trusted`: the user has been shown it, and it may run anywhere. `proposed`: a search made it here, for trials alone.
TrustLevel = Literal["trusted", "proposed"]


def digest(code: str) -> str:
    return hashlib.sha256(code.encode(errors="surrogatepass")).hexdigest()


def is_trusted(code: str) -> bool:
    return not code or _mark(code, "trusted").is_file()


def may_be_tried(code: str) -> bool:
    return is_trusted(code) or _mark(code, "proposed").is_file()


def grant(code: str, standing: TrustLevel = "trusted") -> None:
    if code:
        mark = _mark(code, standing)
        try:
            mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            mark.touch()
        except OSError as error:
            raise ClewError(f"cannot keep trust in {mark.parent}: {error.strerror}; set $XDG_STATE_HOME") from error


def revoke(code: str) -> None:
    _mark(code, "trusted").unlink(missing_ok=True)
    _mark(code, "proposed").unlink(missing_ok=True)


def _mark(code: str, standing: TrustLevel) -> Path:
    """Return the empty file that marks a piece of code, so that asking is one look and granting needs no lock."""
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state.is_absolute():  # a relative one would lie in whatever was cloned
        state = Path.home() / ".local" / "state"
    return state / "clew" / standing / digest(code)
