"""Fit the weights in `clearhead/compose/forecast.py`.

    uv run --with scikit-learn benchmarks/fit_forecast.py RUNS.jsonl.gz

Each line of the file is one finished run, as a Chat Completions request. Only every second run is used, so that
the others can test the result. At every eighth step, each name and line of the older results is labelled by whether
one of the next twelve calls copied it. A call that copies many things counts no more than one that copies a single
name, since one miss is enough to cost a step.
"""

import gzip
import itertools
import json
import sys
from collections import Counter

from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from clearhead.compose.evidence import last_readings
from clearhead.compose.forecast import Forecast
from clearhead.compose.lines import lines_in
from clearhead.conversation import Conversation
from clearhead.journal.branch import Branch
from clearhead.journal.events import Arrival
from clearhead.wire.request import Reader

EVERY, AHEAD, TAIL = 8, 12, 4


def conversation_of(reader, messages):
    request = reader.read({"messages": messages})
    return Conversation(request, Branch(arrivals=[Arrival(n, "") for n in range(len(request.messages))]), [])


def mentioned(conversation, pieces):
    lines = [line for piece in pieces for line in lines_in(conversation, piece)]
    return {name for line in lines for name in line.names} | {line.code for line in lines if line.code}


def examples(messages):
    reader = Reader("chat", user_results=False)
    whole = conversation_of(reader, messages)
    lead = len(whole.request.lead)
    calls = [piece for piece in whole.pieces() if piece.part.kind == "call"]
    for number in range(2 * EVERY, len(calls) - 1, EVERY):
        now = calls[number].place
        past = conversation_of(reader, messages[: lead + now])
        forecast = Forecast(past)
        in_view, copied = mentioned(whole, whole.pieces(now - TAIL, now)), Counter()
        candidates = forecast.told - in_view
        for call, following in itertools.pairwise(calls[number : number + AHEAD]):
            needs = (mentioned(whole, [call]) & candidates) - in_view
            copied.update(dict.fromkeys(needs, 1 / max(len(needs), 1)))
            in_view |= mentioned(whole, whole.pieces(call.place, following.place))
        readings = last_readings(past, now - TAIL)
        for name in sorted({name for _, lines, order in readings for name in lines[order].names} & candidates):
            yield "NAME_WEIGHTS", forecast.name_features(name), copied[name]
        for reading in readings:
            if (code := reading.lines[reading.order].code) in candidates:
                yield "LINE_WEIGHTS", forecast.line_features(reading), copied[code]


def main(path):
    with gzip.open(path, "rt", encoding="utf-8", newline="\n") as lines:
        rows = [row for line in itertools.islice(lines, 0, None, 2) for row in examples(json.loads(line)["messages"])]
    for model in ("NAME_WEIGHTS", "LINE_WEIGHTS"):
        features, uses = zip(*(row[1:] for row in rows if row[0] == model), strict=True)
        table = DictVectorizer(sparse=False)
        fitted = LogisticRegression(fit_intercept=False, max_iter=1000).fit(
            table.fit_transform(features), [use > 0 for use in uses], sample_weight=[use or 1 for use in uses]
        )
        weights = zip(table.feature_names_, fitted.coef_[0], strict=True)
        print(model, "=", {name: round(float(weight), 1) for name, weight in weights if round(weight, 1)})


if __name__ == "__main__":
    main(sys.argv[1])
