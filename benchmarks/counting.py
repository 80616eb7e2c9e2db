"""How many tokens providers reported for each one that Clearhead counts, in the logs that hold their usage.

    uv run benchmarks/counting.py LOG...

Most logs lack the system prompt or the tools, so this compares the growth from the first request to the largest.
"""

import sys
from pathlib import Path

from clearhead import transcripts
from clearhead.wire.meter import Meter
from clearhead.wire.request import Reader

for log in map(Path, sys.argv[1:]):
    transcript = transcripts.read(log)
    reader = Reader(transcript.wire.name, transcript.user_results)
    requests = (reader.read(each.request | {"model": transcript.model or ""}) for each in transcript.exchanges)
    counted = [Meter(request, margin=1).messages(request.messages).tokens for request in requests]
    reported = [size for call in transcript.logged if (size := call.usage.cached + call.usage.new)]
    if reported:
        ratio = (max(reported) - reported[0]) / (max(counted) - counted[0])
        print(f"{log.name:<40}{transcript.model:<32}{ratio:.2f}")
