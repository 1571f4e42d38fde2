"""Settings that are passed over. They are no error, since a later Clew may have written them."""

from collections.abc import Iterator
from difflib import get_close_matches

from clew.decoding import load_toml
from clew.store.diagnosis import Diagnosis, warning
from clew.store.secrets.masking import mask
from clew.store.settings import Settings
from clew.store.store import Store

_KNOWN = ("format", *Settings.__struct_fields__)


def check(store: Store) -> Iterator[Diagnosis]:
    path = store.home / "clew.toml"
    for name, value in load_toml(path.read_bytes()).items() if path.is_file() else ():
        if name not in _KNOWN:
            meant = get_close_matches(name, _KNOWN, 1)
            mend = f"write `{meant[0]}`, if that was meant" if meant else f"use one of {', '.join(_KNOWN[1:])}"
            mend = "put the settings under no [heading]" if isinstance(value, dict) else mend
            yield warning("unknown-setting", path, f"{mask(name)!r:.80} is no setting, and has no effect", mend)
