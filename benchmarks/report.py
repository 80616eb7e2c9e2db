"""The speed and memory of `clearhead report` at one budget, beside a baseline that only reads them, in one process.

uv run python benchmarks/report.py [--megabytes N...] [LOG...]. The logs are copied until there is that much of them.
"""

import argparse
import itertools
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "fix-tests.json"
BUDGET, CORES = 32_000, 2
# What any tool must do to say what the logs cost: parse them, and count each message's tokens once.
BASELINE = """
import sys
from pathlib import Path
from clearhead import transcripts
from clearhead.wire.meter import size_of
from clearhead.wire.request import Reader
for path in Path(sys.argv[1]).iterdir():
    transcript = transcripts.read(path)
    reader = Reader(transcript.wire.name, transcript.user_results)
    for exchange in transcript.exchanges:
        size_of(reader.read(exchange.request))
"""


def filled(folder: Path, logs: list[Path], megabytes: float) -> float:
    """Copy all the logs into a folder, again and again. Return the megabytes that it then holds."""
    size = sum(log.stat().st_size for log in logs) / 1e6
    copies = math.ceil(megabytes / size)
    for number, log in itertools.product(range(copies), logs):
        shutil.copy(log, folder / f"{number}-{log.name}")
    return copies * size


def measured(*arguments: str) -> tuple[bytes, float, float, float]:
    """Run Python. Return its output, its seconds, the CPU seconds of all its processes, and the MB of the largest."""
    started = time.monotonic()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    peak = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return output, time.monotonic() - started, used.ru_utime + used.ru_stime, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path, default=[EXAMPLE])
    parser.add_argument("--megabytes", type=float, action="append")
    options = parser.parse_args()
    print(f"{'':10}{'MB':>7}{'Steps':>8}{'Seconds':>9}{'CPU s':>8}{'MB a minute':>13}{'Peak MB':>9}")
    for megabytes in options.megabytes or (10, 100):
        with tempfile.TemporaryDirectory() as folder:
            size = filled(Path(folder), options.logs, megabytes)
            flags = "--budget", str(BUDGET), "--jobs", str(CORES), "--json"
            output, *ours = measured("-m", "clearhead", "report", folder, *flags)
            report = json.loads(output)
            assert "skipped" not in report, report["skipped"]
            steps = report["logs"]["budgets"][0]["total"]["steps"]
            for name, (seconds, cpu, peak) in (("report", ours), ("baseline", measured("-c", BASELINE, folder)[1:])):
                rate = size * 60 / seconds
                print(f"{name:10}{size:7.1f}{steps:8,}{seconds:9.1f}{cpu:8.1f}{rate:13.0f}{peak:9.0f}", flush=True)


if __name__ == "__main__":
    main()
