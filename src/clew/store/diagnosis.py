"""What a check gives."""

from typing import Literal

from msgspec import Struct

Level = Literal["fault", "warning", "ok"]

FIX_CACHE = "run `clew doctor --fix`; a cache holds nothing that the traces and the entries do not"


class Diagnosis(Struct, frozen=True):
    level: Level
    kind: str  # a name for scripts, which docs/troubleshooting.md lists
    text: str
    mend: str = ""
    path: str = ""  # the file or folder that it is about


def fault(kind: str, path: object, text: str, mend: str) -> Diagnosis:
    """Something does not work, or is lost or exposed."""
    return Diagnosis("fault", kind, text, mend, str(path))


def warning(kind: str, path: object, text: str, mend: str) -> Diagnosis:
    """Clew works, though less well, or will mend it by itself."""
    return Diagnosis("warning", kind, text, mend, str(path))


def corrupt_cache(path: object, damage: str) -> Diagnosis:
    return fault("corrupt-cache", path, f"it is corrupt: {damage}", FIX_CACHE)


def ok(kind: str, text: str) -> Diagnosis:
    return Diagnosis("ok", kind, text)


def relayed(level: Level, kind: str, path: object, error: Exception) -> Diagnosis:
    """Clew's own errors name the cause and then the mend."""
    cause, _, mend = str(error).removeprefix(str(path)).lstrip(": ").rpartition("; ")
    if cause:
        return Diagnosis(level, kind, cause, mend, str(path))
    if mend.endswith(": upgrade Clew"):
        return Diagnosis(level, "newer-format", f"it {mend.rpartition(': ')[0]}", "upgrade Clew", str(path))
    return Diagnosis(level, kind, mend, "mend it", str(path))
