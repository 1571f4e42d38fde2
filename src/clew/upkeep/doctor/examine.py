"""Running every check. One that cannot be made says so, and the rest go on."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from clew.errors import ClewError
from clew.integrations.install import check as installs
from clew.store.diagnosis import Diagnosis, fault, ok, relayed
from clew.store.settings import read_settings
from clew.store.store import Store
from clew.upkeep.doctor import caches, disk, entries, locks, models, privacy, secrets, settings, traces

Check = Callable[[Store], Iterator[Diagnosis]]
_CONTENTS: tuple[Check, ...] = (traces.check, entries.check, caches.check, locks.check)


class DoctorReport(Struct, frozen=True):
    store: str
    healthy: bool  # there is no fault, though there may be warnings
    findings: list[Diagnosis]
    fixed: tuple[str, ...] = ()  # the caches that were rebuilt or removed


def examine(store: Store) -> DoctorReport:
    """The store need not exist, nor its settings be readable."""
    found: list[Diagnosis] = []
    checks: list[Check] = [disk.check]
    try:
        store = Store(store.home, read_settings(store.home / "clew.toml"))
    except ClewError as error:
        found.append(relayed("fault", "settings", "" if str(error)[0] == "$" else store.home / "clew.toml", error))
    if not disk.exists(store):
        found.append(ok("store", "none yet; it is made at the first write"))
    elif not any(one.kind == "newer-format" for one in found):  # whose files this Clew would misjudge
        checks += [*_CONTENTS, privacy.check, secrets.check]
    if all(one.level == "ok" for one in found):
        checks += [settings.check, models.check]
    for check in (*checks, privacy.left_behind, installs.check):
        try:
            found.extend(check(store))
        except OSError as error:
            mend = "give yourself access to it, or move it away"
            found.append(
                fault("unreadable", error.filename or store.home, f"it cannot be read: {error.strerror}", mend)
            )
    return DoctorReport(str(store.home), all(one.level != "fault" for one in found), list(dict.fromkeys(found)))
