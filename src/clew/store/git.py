"""The git repository around a store, and hiding private files from it."""

import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple

from clew.store.project import FOLDER, git_folders, private_folder_of

PRIVATE = ("runs", "local", "cache", "journal", "review", "forgetting", "calls", "workshop", "usage.jsonl")
# It names itself, since git overwrites an ignored file where any other would stop a checkout.
IGNORED = "# Private to this machine.\n/.gitignore\n" + "".join(f"/{name}{'/' * name.isalpha()}\n" for name in PRIVATE)
EMPTY = "clew-empty"  # a repository with nothing in it, which `_fence` makes
GIT_SECONDS = 20
# Git's variables, but for those that say where it and its settings are: `safe.directory` may come by them.
_OF_ONE_COMMAND = re.compile(r"GIT_(?!CONFIG_|EXEC_PATH|CEILING_DIRECTORIES|DISCOVERY_ACROSS_FILESYSTEM)")


class Repository(NamedTuple):
    root: Path  # of the worktree that holds the folder
    main: Path  # of the main worktree; git's folder if that cannot be told, as in a bare repository
    git: Path  # the folder that its worktrees share

    def twin(self, path: Path) -> Path:
        """Return the same path in the main worktree."""
        return self.main / path.relative_to(self.root)

    def worktrees(self) -> list[Path]:
        """Return the root of each worktree, some of which may have been deleted."""
        roots = [self.root, self.main]
        for pointer in self.git.glob("worktrees/*/gitdir"):
            with suppress(OSError):
                roots.append((pointer.parent / os.fsdecode(pointer.read_bytes().strip())).resolve().parent)
        return list(dict.fromkeys(roots))

    def private_folder(self, home: Path) -> Path:
        return Path(private_folder_of(str(self.git), str(home.parent.relative_to(self.root))))


def repository_of(folder: Path) -> Repository | None:
    """Return the repository whose worktree holds a folder. None holds what lies in git's own folder."""
    root = next((one for one in (folder, *folder.parents) if os.path.exists(one / ".git")), None)  # noqa: PTH110
    if root is None:
        return None
    own, git = map(Path, git_folders(str(root)))
    if git.name == EMPTY or folder.is_relative_to(git) or not os.path.exists(git / "HEAD"):  # noqa: PTH110
        return None
    return Repository(root, root if own == git else git.parent if git.name == ".git" else git, git)


def run_git(folder: Path, *arguments: str, given: bytes = b"", seconds: float = GIT_SECONDS) -> bytes:
    """Return what git prints in a folder. Raises OSError if git fails, or is missing.

    A hook's environment names its own repository, index and worktree, which git would take for this folder's.
    """
    environment = {name: value for name, value in os.environ.items() if not _OF_ONE_COMMAND.match(name)}
    # Reading must neither write git's index nor start its file monitor.
    command = ["git", "-c", "core.fsmonitor=false", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, input=given, capture_output=True, timeout=seconds, check=True
        )
    except subprocess.CalledProcessError as error:
        said = os.fsdecode(error.stderr).strip().partition("\n")[0]
        raise OSError(f"`git {arguments[0]}` failed: {said or error.returncode}") from error
    except subprocess.TimeoutExpired as error:
        raise OSError(f"`git {arguments[0]}` took over {seconds} seconds") from error
    return done.stdout


def ls_files(folder: Path, *which: str) -> list[str]:
    """Return the files that `git ls-files` lists in a folder. Raises OSError if git cannot tell."""
    names = run_git(folder, "ls-files", "-z", "--exclude-standard", *which)
    return [os.fsdecode(name) for name in names.split(b"\0") if name]


def listed(folder: Path, *which: str) -> list[str] | None:
    """Return the same, or None if there is no repository, or no git."""
    try:
        return ls_files(folder, *which)
    except OSError:
        return None


def hide(home: Path, *, fence: bool) -> bool:
    """Hide what is private in a store's folder from git, and return whether that is new. `fence` is for what stays."""
    is_new = False
    with suppress(OSError):
        if repository := repository_of(home):
            is_new = _exclude(repository, home)
            for folder in (home / name for name in PRIVATE if fence):
                if folder.is_dir() and not folder.is_symlink():
                    _fence(folder, repository.git / EMPTY)
    return is_new


def link(home: Path, private: Path, names: Iterable[str]) -> None:
    """Leave links to private files in the store's folder, for people and for processes that had it open."""
    with suppress(OSError):
        home.mkdir(exist_ok=True)
    tracked = {name.partition("/")[0] for name in listed(home, "--cached") or ()}  # git fails on a file behind a link
    for name in set(names) - tracked:
        with suppress(OSError, ValueError):  # Clew itself needs none, and Windows may refuse
            (home / name).symlink_to(os.path.relpath(private / name, home), (private / name).is_dir())


def keep_from_git(folder: Path, patterns: Iterable[str]) -> None:
    """Have git ignore files that quote runs, in a folder outside the store. Its own rules stay."""
    file = folder / ".gitignore"
    rules = file.read_bytes().splitlines() if file.exists() else [b"/.gitignore"]
    rules += [rule for one in patterns if (rule := f"/{one}".encode()) not in rules]
    file.write_bytes(b"\n".join([*rules, b""]))


def keep_in_git(home: Path) -> None:
    """Give a new store a file to commit, so that clones have its folder. No branch can bring one of the same name."""
    if repository_of(home) and listed(home, "--cached", "--others") == []:
        text = "This keeps Clew's folder in git while nothing else does. You may delete it.\n"
        (home / f".keep-{token_hex(4)}").write_text(text, encoding="utf-8")


def _exclude(repository: Repository, home: Path) -> bool:
    """Add the private names to the repository's own ignore list. Returns whether any was missing."""
    parts = [re.sub(r"[][*?\\\n]", "?", part) for part in home.relative_to(repository.root).parts]
    prefix = f"**/{FOLDER}" if parts[-1:] == [FOLDER] else "/".join(["", *parts])
    file = repository.git / "info" / "exclude"
    text = file.read_bytes() if file.exists() else b""
    missing = [line for name in PRIVATE if (line := os.fsencode(f"{prefix}/{name}")) not in text.splitlines()]
    if missing:
        file.parent.mkdir(exist_ok=True)
        with file.open("ab") as end:
            end.write(b"\n".join([b"", b"# Clew's private files", *missing, b""]))
    return bool(missing)


def _fence(folder: Path, empty: Path) -> None:
    """Have git take a folder for another repository's, which `add -f`, `stash --all` and `clean -fdx` leave alone."""
    for name in ("objects", "refs"):
        (empty / name).mkdir(parents=True, exist_ok=True)
    pointer = b"gitdir: " + os.fsencode(os.path.relpath(empty, folder)) + b"\n"
    for file, text in ((empty / "HEAD", b"ref: refs/heads/none\n"), (folder / ".git", pointer)):
        if not file.exists() or (file.is_file() and (old := file.read_bytes()) != text and EMPTY.encode() in old):
            file.write_bytes(text)
