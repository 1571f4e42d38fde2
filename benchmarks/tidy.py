"""Time `clew import` and `clew tidy` on a made-up vault, and count what tidy finds of the faults planted in it.

python benchmarks/tidy.py [NOTES]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

PLANTED = 0.03  # of the notes have a copy, and as many a note that contradicts them
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aiou"]


def write_vault(vault: Path, count: int) -> int:
    """Notes from one template, with links and a dozen facts each. Returns the number of faults of each kind."""
    chance, planted = random.Random(0), int(count * PLANTED)
    words = list(dict.fromkeys("".join(chance.choices(SYLLABLES, k=4)) for _ in range(2 * count)))
    names, vocabulary = words[: count - 2 * planted], words[count:][:3000]
    for number, name in enumerate(names):
        facts = [f"The {' '.join(chance.choices(vocabulary, k=9))}." for _ in range(10)]
        lines = [f"The {name} timeout is 30 seconds.", *facts, f"See [[{chance.choice(names)}]].", "Review it yearly."]
        files = {name: f"---\ntags: [note]\n---\n# {name}\n\n" + "\n".join(lines)}
        if number < planted:
            files[f"{name} copy"] = files[name]
        elif number < 2 * planted:
            files[f"{chance.choice(vocabulary)} meeting {name}"] = f"The {name} timeout is 60 seconds."
        folder = vault / vocabulary[number % 10] / vocabulary[number % 200]
        folder.mkdir(parents=True, exist_ok=True)
        for stem, text in files.items():
            (folder / f"{stem}.md").write_text(text)
    return planted


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        vault, environment = Path(folder, "vault"), os.environ | {"CLEW_HOME": f"{folder}/project/.clew"}
        planted = write_vault(vault, count)
        print(f"{count:,} notes, with {planted} copies and {planted} contradictions")
        for command in (["import", str(vault)], ["import", str(vault)], ["tidy"], ["tidy"]):
            start = time.perf_counter()
            output = subprocess.check_output([sys.executable, "-m", "clew", *command, "--json"], env=environment)
            seconds, report = time.perf_counter() - start, json.loads(output)
            items = report["notes"]["entries"] if "notes" in report else report["actions"] + report["flags"]
            print(
                f"{command[0]:<7}{seconds:6.1f} s ", dict(Counter(item.get("kind") or item["status"] for item in items))
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
