"""Measure how fast `masked` is, and list what it masks in files that should hold no secret.

    uv run benchmarks/masking.py [FILE_OR_FOLDER ...]

It reads source files, JSON and JSON Lines, also gzipped. Each masked line is printed once, to be judged by eye.
"""

import gzip
import json
import re
import sys
import time
import timeit
from pathlib import Path

import clearhead
from clearhead.text import strings_in
from clearhead.text.masking import MARKER, masked

SIZE = 50_000
PUMPS = ["password=", 'password="', "key: a.", "token is ", "://a:", "curl -u ", " -p", "eyJhbGci", "mysql -pa"]
PUMPS += [
    "\\",
    "cookie=a",
    "bearer ",
    "api_key=$a&",
    "secret=\\\"a'",
    "sk-",
    "key>",
    "auth=f(",
    "-----BEGIN PRIVATE" + " KEY-----",
]


def milliseconds(work):
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=5)) * 1000


def speed():
    source = "".join(path.read_text() for path in sorted(Path(clearhead.__file__).parent.rglob("*.py")))
    texts = [source[start : start + SIZE] for start in range(0, len(source) - SIZE, SIZE)]
    for name, work in (("masked", masked), ("baseline, splitting into words", re.compile(r"\w+").findall)):
        times = sorted(milliseconds(lambda: work(text)) for text in texts)  # noqa: B023
        print(f"{name}: median {times[len(times) // 2]:.2f} ms, most {times[-1]:.2f} ms for 50 kB of source")
    costs = {}
    for pump in PUMPS:
        short, long = (pump * (size // len(pump)) for size in (SIZE // 8, SIZE))
        costs[pump] = milliseconds(lambda: masked(long)), milliseconds(lambda: masked(short))  # noqa: B023
    slowest, steepest = max(costs, key=costs.get), max(costs, key=lambda pump: costs[pump][0] / costs[pump][1])
    print(f"slowest repeat: {costs[slowest][0]:.0f} ms for 50 kB of {slowest!r}")
    print(f"steepest: {costs[steepest][0] / costs[steepest][1]:.1f} times the time for 8 times as much {steepest!r}")


def texts_of(path):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    text = data.decode(errors="replace")
    for documents in ([text], text.removesuffix("\n").split("\n")):
        try:
            return list(strings_in([json.loads(each) for each in documents]))
        except ValueError:
            continue
    return [text]


def findings(places):
    paths = [path for place in places for path in (place, *sorted(place.rglob("*"))) if path.is_file()]
    lines, changed = set(), {}
    for text in dict.fromkeys(text for path in paths for text in texts_of(path)):
        lines.update(before := text.split("\n"))
        changed |= {old: new for old, new in zip(before, masked(text).split("\n"), strict=True) if old != new}
    for old, new in changed.items():
        at = next(place for place, (a, b) in enumerate(zip(old + "\n", new, strict=False)) if a != b)
        print(f"{new.count(MARKER):3} {old[max(at - 50, 0) : at].lstrip()}»{old[at : at + 50]}")
    print(f"{len(changed):,} of {len(lines):,} different lines ({sum(map(len, lines)) / 1e6:.0f} MB) were changed.")


if __name__ == "__main__":
    findings([Path(each) for each in sys.argv[1:]]) if sys.argv[1:] else speed()
