"""Files with chosen times, and git repositories with chosen histories."""

import os
import subprocess
from datetime import datetime


def write(file, text, time=None):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    if time:
        os.utime(file, (datetime.fromisoformat(time).timestamp(),) * 2)
    return file


def git(folder, *arguments, time="2020-01-01T00:00:00Z", check=True):
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        environment |= {f"GIT_{role}_NAME": "a", f"GIT_{role}_EMAIL": "a@example.com", f"GIT_{role}_DATE": time}
    command = ["git", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=environment, check=check, capture_output=True).stdout


def commit(folder, time):
    git(folder, "init")
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "work", time=time)


def markdown(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in sorted(folder.rglob("*.md"))}
