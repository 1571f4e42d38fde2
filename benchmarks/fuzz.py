"""Mutate samples of all that Clew parses, and count the cases that end in anything but a result or a ClewError.

A sample that is JSON or TOML mostly has values swapped, dropped or given another type. Any sample may have bytes
changed, cut, or repeated thousands of times, which shows work that grows faster than its input. An error that a door
logs and swallows is a fault too, and so is a case that takes more than `--seconds` of the processor. The mutations
depend only on the seed, the target and the case's number.
"""

import argparse
import json
import logging
import os
import random
import signal
import sys
import tempfile
import tomllib
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tomlkit
from fuzz_targets import Target, all_targets

from clew import ClewError

LARGEST = 200_000  # bytes of a case, or of a real sample
VALUES = [None, True, 0, -1, 1.5, 10**30, 1e308, float("nan"), "", " ", "\0", "\ud83d", "a\nb", [], {}, [[]], [None]]
PIECES = [bytes([byte]) for byte in b"\0\xff\n\r\t \"'\\[]{}(),:#-=*&!|<>`%/.09"]
PIECES += [b"\xef\xbb\xbf", b"\\ud83d", b"---\n", b"9" * 30, b"9" * 5000, "²٣\u2028İ".encode(), b"&a [*a]", b"1e999"]


class TooSlow(BaseException):
    """No door swallows it."""


def mutated(sample: str, dice: random.Random) -> bytes:
    if dice.random() < 0.75:
        with suppress(ValueError):
            return _json_lines(_changed([json.loads(line) for line in sample.split("\n") if line], dice))
        with suppress(ValueError):
            return _json_lines(_changed([json.loads(sample)], dice))
        with suppress(ValueError, TypeError):  # TOML cannot spell every value
            return tomlkit.dumps(_changed(tomllib.loads(sample), dice)).encode()
    data = sample.encode()
    for _ in range(dice.randint(1, 4)):
        start = dice.randint(0, len(data))
        end = start + dice.choice([0, 1, 1, 2, 5, 30])
        piece, elsewhere = dice.choice(PIECES), dice.randint(0, len(data))
        many = dice.choice([piece, data[start:end]]) * dice.choice([2, 300, 20_000])
        middle = dice.choice([b"", piece, piece, data[elsewhere : elsewhere + 20], many[:LARGEST]])
        data = data[:start] + middle + data[end:] * (dice.random() > 0.05)
    return data[:LARGEST]


def _changed(records: Any, dice: random.Random) -> Any:
    for _ in range(dice.randint(1, 3)):
        if not (places := list(_places(records))):
            break
        (holder, key), (other, name) = dice.choice(places), dice.choice(places)
        value = json.loads(
            json.dumps(dice.choice([dice.choice(VALUES), dice.choice(VALUES), other[name], [holder[key]]]))
        )
        if dice.random() < 0.15:
            del holder[key]
        else:
            holder[name if isinstance(holder, dict) and isinstance(name, str) and dice.random() < 0.2 else key] = value
    return records


def _json_lines(records: list[Any]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def outcome(target: Target, data: bytes, folder: Path, seconds: float = 0) -> str:
    """`read`, `refused`, or the fault and where it arose. With no `seconds`, a case may take any time."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch, _swallowed() as errors:
        try:
            with _limit(seconds):
                target.read(data, Path(scratch))
        except ClewError:
            return _fault(errors[0]) if errors else "refused"
        except (Exception, TooSlow) as error:
            errors.append(error)
    return _fault(errors[0]) if errors else "read"


def cases(name: str, target: Target, count: int, seed: int = 0) -> Iterator[bytes]:
    for number in range(count):
        dice = random.Random(f"{seed} {name} {number}")
        yield mutated(dice.choice(target.samples), dice)


def _fault(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "clew" in Path(frame.filename).parts] or frames
    return f"{type(error).__name__} at {'/'.join(Path(own[-1].filename).parts[-2:])}:{own[-1].lineno} {error!s:.60}"


@contextmanager
def _swallowed() -> Iterator[list[BaseException]]:
    def note(_: logging.LogRecord) -> bool:
        error = sys.exception()
        # A broken line of a trace is skipped with a warning, which is its documented result.
        if error and not isinstance(error, ClewError) and "skipped a broken line" not in _.getMessage():
            errors.append(error)
        return True

    errors: list[BaseException] = []
    logging.getLogger("clew").addFilter(note)
    try:
        yield errors
    finally:
        logging.getLogger("clew").removeFilter(note)


@contextmanager
def _limit(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise TooSlow

    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--transcripts", type=Path, help="a folder of real ones, to mutate beside the samples")
    parser.add_argument("--cases", type=int, default=1000, help="for each target")
    parser.add_argument("--only", nargs="*", default=[""], help="targets whose names hold one of these words")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the first case of each fault")
    args = parser.parse_args()
    files = sorted(args.transcripts.rglob("*.json*")) if args.transcripts else []
    real = [file.read_text("utf-8", "replace") for file in files if file.stat().st_size <= LARGEST // 4]
    logging.getLogger("clew").addHandler(logging.NullHandler())
    totals = Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(
            CLEW_HOME=f"{scratch}/store", XDG_STATE_HOME=scratch, CLEW_ENCODER="none", CLEW_RERANKER="none"
        )
        for name, target in all_targets(Path(scratch), real).items():
            if not any(word in name for word in args.only):
                continue
            if (clean := outcome(target, target.samples[0].encode(), Path(scratch))) != "read":
                print(f"{name}: its clean sample is not read: {clean}")  # this also loads its code, which takes long
            counts = Counter[str]()
            for number, data in enumerate(cases(name, target, args.cases, args.seed)):
                result = outcome(target, data, Path(scratch), args.seconds)
                counts[kind := " ".join(result.split()[:3])] += 1
                totals[result if kind in ("read", "refused") else "faults"] += 1
                if counts[kind] == 1 and kind not in ("read", "refused"):
                    print(f"  case {number}: {result!a}")
                    if args.keep:
                        (args.keep / f"{name}-{number}").write_bytes(data)
            print(f"{name}: {dict(counts)}", flush=True)
    print(json.dumps({"cases": totals.total(), "faults": 0, **totals, "real samples": len(real)}))
    sys.exit(totals["faults"] > 0)


if __name__ == "__main__":
    main()
