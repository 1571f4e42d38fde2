"""What a check gives."""

from typing import Literal

from msgspec import Struct

Level = Literal["fault", "warning", "ok"]

FIX_CACHE = "run `clew doctor --fix`; a cache holds nothing that the traces and the entries do not"


class Diagnosis(Struct, frozen=True):
    level: Level
    kind: str  # a name for scripts, which docs/troubleshooting.md lists
    text: str
    mend: str = ""  # how to fix it; scripts know the field by this name
    path: str = ""  # the file or folder that it is about


def fault(kind: str, path: object, text: str, fix: str) -> Diagnosis:
    """Report that something does not work, or is lost or exposed."""
    return Diagnosis("fault", kind, text, fix, str(path))


def warning(kind: str, path: object, text: str, fix: str) -> Diagnosis:
    """Report that Clew works, though less well, or will fix it by itself."""
    return Diagnosis("warning", kind, text, fix, str(path))


def corrupt_cache(path: object, damage: str) -> Diagnosis:
    return fault("corrupt-cache", path, f"it is corrupt: {damage}", FIX_CACHE)


def ok(kind: str, text: str) -> Diagnosis:
    return Diagnosis("ok", kind, text)


def relayed(level: Level, kind: str, path: object, error: Exception) -> Diagnosis:
    """Report one of Clew's own errors, which name the cause and then the fix."""
    cause, _, fix = str(error).removeprefix(str(path)).lstrip(": ").rpartition("; ")
    if cause:
        return Diagnosis(level, kind, cause, fix, str(path))
    if fix.endswith(": upgrade Clew"):
        return Diagnosis(level, "newer-format", f"it {fix.rpartition(': ')[0]}", "upgrade Clew", str(path))
    return Diagnosis(level, kind, fix, "fix it", str(path))
