"""Count the tokens that a scripted search of our own source leaves in the parent, with and without a subagent."""

import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.searcher import Measured, measure

from clearhead.settings import Settings

COLUMNS = Measured._fields[1:]

if __name__ == "__main__":
    print(f"{'setting':14}" + "".join(f"{column:>28}" for column in COLUMNS))
    ratios = []
    for setting in Settings.__struct_fields__:
        answers, *pairs = zip(measure(setting, False), measure(setting, True), strict=True)
        assert answers[0] == answers[1], answers
        ratios.append([direct / delegated for direct, delegated in pairs])
        print(f"{setting:14}" + "".join(f"{f'{a:,} / {b:,} = {a / b:.1f}':>28}" for a, b in pairs))
    for summary in (min, statistics.median, max):
        print(f"{summary.__name__:14}" + "".join(f"{summary(column):28.2f}" for column in zip(*ratios, strict=True)))
