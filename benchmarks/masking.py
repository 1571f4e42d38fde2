"""Measure masking in both directions: on labelled cases, and on source code, where nearly any mask is a false one.

A file of cases is TOML with two lists of strings. In each of `secret`, what must go stands between « and ». It is
missed if any six of its characters in a row are left, or all of a shorter one. Each of `harmless` must not change.
A folder is read as source code. Its tests are counted apart, since they are full of made-up credentials.
To measure another release, run this with its Python.
"""

import argparse
import re
import time
import tomllib
from collections import Counter, defaultdict
from difflib import unified_diff
from pathlib import Path

from clew.store.secrets.masking import MASK, mask

STRETCH = 6  # characters
LARGEST = 500_000  # bytes; larger files are generated
LANGUAGES = {
    "Python": ".py",
    "JavaScript, TypeScript": ".js .mjs .ts .tsx",
    "Go": ".go",
    "Rust": ".rs",
    "Java": ".java",
    "C": ".c .h",
    "Ruby": ".rb",
    "PHP": ".php",
    "SQL": ".sql",
    "YAML, JSON, TOML": ".yml .yaml .json .toml",
    "Markdown": ".md",
}
_LANGUAGE_OF = {suffix: language for language, suffixes in LANGUAGES.items() for suffix in suffixes.split()}
_MARKED = re.compile("«(.*?)»", re.DOTALL)
_TEST = re.compile(r"(?i)(?:\b|_)(?:tests?|testdata|spec|fixtures)(?:\b|_)")


def is_missed(case: str) -> bool:
    masked, around = mask(_MARKED.sub(r"\1", case)), _MARKED.sub(MASK, case)
    secrets = _MARKED.findall(case)
    stretches = (one[at : at + STRETCH] for one in secrets for at in range(max(len(one) - STRETCH, 0) + 1))
    return any(masked.count(stretch) > around.count(stretch) for stretch in stretches)


def wrong_cases(file: Path) -> dict[str, tuple[list[str], int]]:
    """The cases of each kind that masking gets wrong, and how many there are in all."""
    cases = tomllib.loads(file.read_text(encoding="utf-8"))
    return {
        "secrets missed": (list(filter(is_missed, cases["secret"])), len(cases["secret"])),
        "harmless masked": ([case for case in cases["harmless"] if mask(case) != case], len(cases["harmless"])),
    }


def measure_source(folders: list[Path], show: bool) -> None:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    seconds = size = 0.0
    for folder in folders:
        for file in sorted(folder.rglob("*")):
            if file.suffix not in _LANGUAGE_OF or not file.is_file() or file.stat().st_size > LARGEST:
                continue
            text, began = file.read_text(encoding="utf-8", errors="replace"), time.process_time()
            masked = mask(text)
            seconds, size = seconds + time.process_time() - began, size + len(text)
            group = "tests" if _TEST.search(str(file.relative_to(folder))) else _LANGUAGE_OF[file.suffix]
            masks = masked.count(MASK) - text.count(MASK)
            counts[group].update(files=1, lines=text.count("\n"), changed=masked != text, masks=masks)
            if show and masks and group != "tests":
                lines = unified_diff(text.splitlines(), masked.splitlines(), n=0)
                print(
                    *(f"{file.name}: {line[1:].strip():.200}" for line in lines if re.match("-(?!--)", line)), sep="\n"
                )
    counts["all but tests"] = sum((count for group, count in counts.items() if group != "tests"), Counter())
    for group in filter(counts.__contains__, [*LANGUAGES, "all but tests", "tests"]):
        count = counts[group]
        print(f"{group}: {count['masks']:,} masks in {count['lines']:,} lines", end="; ")
        print(f"{count['changed']:,} of {count['files']:,} files changed")
    print(f"{size / seconds / 1e6:.1f} million characters a second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", type=Path, nargs="+", help="files of cases, and folders of source code")
    parser.add_argument("--show", action="store_true", help="print each wrong case and each changed line")
    args = parser.parse_args()
    for file in filter(Path.is_file, args.paths):
        for kind, (wrong, count) in wrong_cases(file).items():
            print(f"{file.name}: {len(wrong)} of {count} {kind}", *map(repr, wrong if args.show else ()), sep="\n  ")
    if folders := list(filter(Path.is_dir, args.paths)):
        measure_source(folders, args.show)


if __name__ == "__main__":
    main()
