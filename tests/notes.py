"""Shorthands for tests of the library."""


def op(name, path, **fields):
    return {"op": name, "path": path, "reason": "for a test", **fields}


def statuses(batch):
    return [result.status for result in batch.results]


def write(home, ref, text, tree="library"):
    """Save a file as a person would."""
    path = home / tree / ref
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def files(home):
    """The bytes of every Markdown file in both trees."""
    return {path.relative_to(home).as_posix(): path.read_bytes() for path in home.rglob("*.md")}
