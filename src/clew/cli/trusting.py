"""`clew trust`."""

from pathlib import Path

from clew.cli.consent import agrees, declined
from clew.cli.options import Flag
from clew.cli.output import spelt_out
from clew.errors import ClewError
from clew.trace.store import find_store
from clew.window import trust as trusting
from clew.window.harness import Harness
from clew.window.promoted import find_promoted
from clew.workshop import candidates

WARNING = "It will run with all your rights, in no sandbox. Trust it?"


def trust(ref: str, /, *, yes: Flag = False, revoke: Flag = False) -> None:
    """Show a harness's code, and let that exact code run on this machine.

    Args:
        ref: A promoted harness's ref or short name, or a candidate's folder.
        yes: Do not ask.
        revoke: Take the trust back.
    """
    if not (code := _harness(ref).code):
        print("It has no code, so it needs no trust.")
    elif revoke:
        trusting.revoke(code)
        print("Its code is not trusted. A proxy or program that is using it goes on until it is restarted.")
    else:
        print(listing(code), flush=True)
        if not (yes or trusting.is_trusted(code) or agrees(WARNING)):
            raise declined("nothing was trusted")
        trusting.grant(code)
        print("This code is trusted on this machine. Any change to it needs trusting again.")


def _harness(ref: str) -> Harness:
    store, folder = find_store(), Path(ref)
    if (folder / candidates.HARNESS).is_file():
        return candidates.read_harness(folder)
    if folder.is_file():  # as a shell completes it
        roots = store.home / "library", store.private / "local"
        path = folder.resolve()
        ref = next((path.relative_to(root).as_posix() for root in roots if path.is_relative_to(root)), ref)
    if promoted := find_promoted(store, ref):
        return promoted.harness
    raise ClewError(f"there is no harness {ref!r:.200}; give its ref, as `clew tree` lists it, or a candidate's folder")


def listing(code: str) -> str:
    """Each line as Python sees it, with whatever could hide or reorder text spelt out."""
    lines = code.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
    return "".join(f"{number:4}  " + spelt_out(line, but="\t") + "\n" for number, line in enumerate(lines, 1))
