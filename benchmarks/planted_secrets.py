"""Plant made-up secrets at every door, and search the store for them. Then measure what is masked that should not be.

Each kind of secret gets a store of its own, and a new secret in each place. The search reads every file's name and
bytes, while the store is open and again once it is closed, and every term of the word indexes. It ignores case and
all but letters and digits, and any 12 such characters in a row from a secret's random part are a leak.

As a control, one more secret is written as bare words, which nothing masks. It must be found in the trace, in SQLite
and in the word index. Bare words are also planted in every place, to count the places whose text is kept at all.
"""

import argparse
import json
import logging
import os
import random
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import tantivy
from secret_doors import DOORS, trials
from secret_kinds import ORDINARY, SECRETS, draw
from traffic import recorded_runs

from clew import Memory
from clew.store.secrets.masking import MASK, mask

STRETCH = 12  # characters; too many to meet by chance, and fewer than the shortest secret has
HARMLESS = "<l20>7"
_OTHER_BYTES = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())


class Outcome(NamedTuple):
    planted: int
    leaks: dict[str, set[str]]  # the files that hold each place's secret
    control: set[str]  # and those that hold the control


def try_shape(shape: str, folder: Path, doors: Iterable[Callable[..., None]], seed: int = 0) -> Outcome:
    dice, home = random.Random(f"{seed} {shape}"), folder / "store"
    places: list[str] = []
    wanted: dict[bytes, str] = {}

    def plant(place: str, shape: str = shape) -> str:
        secret = draw(shape, dice)
        places.append(place)
        wanted.update({stretch: place for part in secret.draws for stretch in _stretches(part.encode())})
        return secret.text

    os.environ["CLEW_HOME"] = str(home)
    with Memory(home) as memory:
        for door in doors:
            door(memory, home, lambda place, door=door: plant(f"{door.__name__}: {place}"))
        memory.add_run([{"role": "user", "content": f"The parcel is {plant('control', HARMLESS)}."}])
        memory.sync()
        memory.recall("shop", kind="episode")
        found = set(_search(home, wanted))
    leaks: dict[str, set[str]] = {}
    for place, file in found | set(_search(home, wanted)):
        leaks.setdefault(place, set()).add(file)
    control = leaks.pop("control", set())
    return Outcome(len(set(places)) - 1, leaks, control)


def is_control_found(files: set[str]) -> bool:
    return all(any(mark in file for file in files) for mark in (".jsonl", ".sqlite", "terms of"))


def missed_in_text(draws: int, seed: int = 0) -> Counter[str]:
    """Masking alone, on many draws of each kind, since a pattern may fail for one first character in sixty."""
    dice, missed = random.Random(seed), Counter[str]()
    for kind, shape in SECRETS.items():
        for secret in (draw(shape, dice) for _ in range(draws)):
            left = set(_stretches(mask(f"Use {secret.text}\nand go on.").encode()))
            missed[kind] += any(not left.isdisjoint(_stretches(part.encode())) for part in secret.draws)
    return +missed


def masked_ids(draws: int, seed: int = 0) -> Counter[str]:
    dice = random.Random(seed)
    texts = ((kind, draw(shape, dice).text) for kind, shape in ORDINARY.items() for _ in range(draws))
    return Counter(kind for kind, text in texts if mask(text) != text)


def masked_in_runs(files: list[Path], show: bool) -> dict[str, int]:
    """Whatever is masked in real runs counts, though some of it is dummy credentials. `--show` prints each line."""
    messages = [message for file in files for run in recorded_runs(file) for message in run]
    calls = [call["function"]["arguments"] for message in messages for call in message.get("tool_calls") or []]
    texts = [text for text in (*(message.get("content") for message in messages), *calls) if isinstance(text, str)]
    changed = [(text, masked) for text in texts if (masked := mask(text)) != text]
    ids = re.compile(r"\b(?:[0-9a-f]{32,64}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\b")
    for line in sorted(
        {line for _, masked in changed for line in re.findall(r".{0,50}\[masked].{0,20}", masked)} if show else []
    ):
        print(line, file=sys.stderr)
    return {
        "texts": len(texts),
        "characters": sum(map(len, texts)),
        "texts changed": len(changed),
        "masks": sum(masked.count(MASK) - text.count(MASK) for text, masked in changed),
        "hashes and UUIDs": sum(len(ids.findall(text)) for text in texts),
        "of those masked": sum(len(ids.findall(text)) - len(ids.findall(masked)) for text, masked in changed),
    }


def _stretches(data: bytes) -> Iterator[bytes]:
    plain = data.translate(None, _OTHER_BYTES).lower()
    return (plain[at : at + STRETCH] for at in range(len(plain) - STRETCH + 1))


def _search(home: Path, wanted: dict[bytes, str]) -> Iterator[tuple[str, str]]:
    for name, data in contents(home):
        yield from ((wanted[stretch], name) for stretch in wanted.keys() & _stretches(data))


def contents(home: Path) -> Iterator[tuple[str, bytes]]:
    for path in home.rglob("*"):
        name = path.relative_to(home).as_posix()
        yield "a file's name", os.fsencode(name)
        if path.is_file():
            yield name, path.read_bytes()
        if path.name == "meta.json":  # tantivy packs its terms, so that their bytes do not stand in a row
            searcher = tantivy.Index.open(str(path.parent)).searcher()
            fields = [field["name"] for field in json.loads(path.read_bytes())["schema"] if field["type"] == "text"]
            terms = (term for field in fields for term, _ in searcher.terms_with_prefix(field, ""))
            yield f"terms of {name}", " ".join(terms).encode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="*", help="gzipped JSON Lines of {messages}, for false masking")
    parser.add_argument("--kinds", nargs="*", default=list(SECRETS), choices=SECRETS, metavar="KIND")
    parser.add_argument("--trials-every", type=int, default=20, help="kinds; each trial is a process")
    parser.add_argument("--draws", type=int, default=1000, help="of each kind and each ordinary id, for masking alone")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", action="store_true", help="print what is masked in the runs")
    args = parser.parse_args()
    os.environ.update(CLEW_ENCODER="none", CLEW_RERANKER="none")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        bare = try_shape(HARMLESS, Path(folder), [*DOORS, trials], args.seed)
    print(f"Of {bare.planted} places, {len(bare.leaks)} keep bare words: {', '.join(sorted(bare.leaks))}", flush=True)
    planted = leaked = controls = 0
    for number, kind in enumerate(args.kinds):
        with tempfile.TemporaryDirectory() as folder:
            doors = [*DOORS, *[trials] * (number % args.trials_every == 0)]
            outcome = try_shape(SECRETS[kind], Path(folder), doors, args.seed)
        planted, leaked = planted + outcome.planted, leaked + len(outcome.leaks)
        controls += is_control_found(outcome.control)
        for place, files in sorted(outcome.leaks.items()):
            print(f"{kind}, {place}: {', '.join(sorted(files)):.150}", flush=True)
    missed, masked = missed_in_text(args.draws, args.seed), masked_ids(args.draws, args.seed)
    report = {"kinds": len(args.kinds), "planted": planted, "places that leaked": leaked, "controls found": controls}
    report |= {
        "drawn": args.draws * len(SECRETS),
        "missed": missed,
        "ids": args.draws * len(ORDINARY),
        "masked": masked,
    }
    print(json.dumps(report | {"runs": masked_in_runs(args.runs, args.show)}, indent=1))
    sys.exit(bool(leaked or missed or masked or controls < len(args.kinds)))


if __name__ == "__main__":
    main()
