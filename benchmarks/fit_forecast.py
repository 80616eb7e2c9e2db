"""Fit the weights in `clearhead/compose/evidence/forecast.py`.

    uv run --with scikit-learn benchmarks/fit_forecast.py RUNS.jsonl.gz [FOLDS]

Each line of the file is one finished run, as a Chat Completions request. At every eighth step, each name and line of
the older results is labelled by whether one of the next calls copied it. A call that copies many things counts no more
than one that copies a single name, since one miss is enough to cost a step.

It prints the weights for all runs. With FOLDS, it then prints weights that leave out every FOLDS-th run, starting at
the first, the second and so on, so that each run can be tested with weights that have not seen it.
"""

import gzip
import itertools
import json
import random
import sys
from collections import Counter

from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from clearhead.compose.evidence.forecast import STEPS_AHEAD, Forecast
from clearhead.compose.evidence.lines import lines_in
from clearhead.compose.evidence.outdated import Outdated
from clearhead.compose.evidence.readings import last_readings
from clearhead.conversation import Conversation
from clearhead.journal.branch import Branch
from clearhead.journal.events import Arrival
from clearhead.wire.request import Reader

EVERY, TAIL, UNUSED_KEPT = 8, 4, 0.15


def conversation_of(reader, messages):
    request = reader.read({"messages": messages})
    return Conversation(request, Branch(arrivals=[Arrival(n, "") for n in range(len(request.messages))]), [], 0)


def mentioned(conversation, pieces):
    lines = [line for piece in pieces for line in lines_in(conversation, piece)]
    return {name for line in lines for name in line.names} | {line.code for line in lines if line.code}


def examples(messages, sample):
    """The model, the features, whether the thing was copied, and the example's weight."""
    reader = Reader("chat", user_results=False)
    whole = conversation_of(reader, messages)
    calls = [piece for piece in whole.pieces() if piece.part.kind == "call"]
    for number in range(2 * EVERY, len(calls) - 1, EVERY):
        now = calls[number].place
        past = conversation_of(reader, messages[: len(whole.request.lead) + now])
        readings = last_readings(past, now - TAIL, Outdated(past))
        forecast = Forecast(past, readings)
        in_view, copied = mentioned(whole, [*whole.pieces(0, 1), *whole.pieces(now - TAIL, now)]), Counter()
        candidates = forecast.usage.told - in_view
        for call, following in itertools.pairwise(calls[number : number + STEPS_AHEAD + 1]):
            needs = (mentioned(whole, [call]) & candidates) - in_view
            copied.update(dict.fromkeys(needs, 1 / max(len(needs), 1)))
            in_view |= mentioned(whole, whole.pieces(call.place, following.place))
        things = [("NAME_WEIGHTS", name, forecast.name_features, name) for name in sorted(forecast.hosts)]
        things += [("LINE_WEIGHTS", reading.line.code, forecast.line_features, reading) for reading in readings]
        for model, thing, features, of in things:
            if thing in candidates and (copied[thing] or sample.random() < UNUSED_KEPT):
                yield model, features(of), copied[thing] > 0, copied[thing] or 1 / UNUSED_KEPT


def fitted(runs):
    weights = {}
    for model in ("NAME_WEIGHTS", "LINE_WEIGHTS"):
        features, labels, counts = zip(*(row[1:] for run in runs for row in run if row[0] == model), strict=True)
        table = DictVectorizer(sparse=False)
        regression = LogisticRegression(C=0.3, fit_intercept=False, solver="newton-cholesky")
        found = regression.fit(table.fit_transform(features), labels, sample_weight=counts).coef_[0]
        weights[model] = {name: round(float(each), 2) for name, each in zip(table.feature_names_, found, strict=True)}
    return weights


def main(path, folds="0"):
    with gzip.open(path, "rt", encoding="utf-8", newline="\n") as lines:
        runs = [list(examples(json.loads(line)["messages"], random.Random(0))) for line in lines]
    print(json.dumps(fitted(runs)))
    for fold in range(int(folds)):
        print(json.dumps(fitted([run for number, run in enumerate(runs) if number % int(folds) != fold])))


if __name__ == "__main__":
    main(*sys.argv[1:])
