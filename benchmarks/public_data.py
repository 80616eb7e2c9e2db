"""Downloads the public files that the benchmarks and the optional tests read, as `public_data.toml` lists them.

    uv run benchmarks/public_data.py DATA

A file that is already in DATA is not fetched again. `docs/benchmarks.md` gives the licences.
"""

import argparse
import json
import sys
import tomllib
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

MANIFEST = Path(__file__).with_suffix(".toml")
GITHUB = "https://raw.githubusercontent.com"


def conversation(content, texts):
    """Returns the messages of the longest conversation in a tau-bench file that has all of the texts."""
    runs = [json.dumps(run["traj"], indent=1, ensure_ascii=False) for run in json.loads(content)]
    if not (found := [run for run in runs if all(text in run for text in texts)]):
        raise ValueError(f"no conversation in it has {texts}")
    return max(found, key=len).encode()


def files(data):
    """Yields each file's source, its place in `data` and its path on the server."""
    for source in tomllib.loads(MANIFEST.read_text(encoding="utf-8"))["source"]:
        for place, path in source["files"].items():
            for name in source["names"] if "{}" in place else [""]:
                pinned = f"{source['repository']}/{source['commit']}/{path.format(name)}"
                yield source, data / place.format(name), pinned


def download(data, server=GITHUB):
    """Fetches the files that `data` lacks, and returns how many failed."""
    failed = 0
    for source, target, path in files(data):
        if target.exists():
            continue
        try:
            with urlopen(f"{server}/{path}", timeout=60) as response:
                content = response.read()
            if "conversation" in source:
                content = conversation(content, source["conversation"])
        except (OSError, HTTPException, ValueError) as error:
            print(f"Could not get {server}/{path}: {error}", file=sys.stderr)
            failed += 1
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
        print(target)
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder to fill")
    if failed := download(parser.parse_args().data):
        sys.exit(f"{failed} files are missing. Run the command again to retry them.")
