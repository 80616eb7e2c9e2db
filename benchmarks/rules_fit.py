"""Fit `clearhead/data/rule_weights.json` on the model-written sentences in `rules_data/fit`.

    uv run --with scikit-learn benchmarks/rules_fit.py

It prints, for each language, how well a ten-fold cross-validation tells rules from other sentences.
"""

import json
import random
from pathlib import Path

from rules_chats import sections
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from clearhead.text.rule_model import features, read

HERE = Path(__file__).parent
WEIGHTS = HERE.parent / "src" / "clearhead" / "data" / "rule_weights.json"
LOOSENESS = 1.0
SMALLEST_WEIGHT = 0.05
FOLDS = 10
# A document's sentences are often worded as rules. It is mostly their place in a message that tells them apart.
IMPORTANCE = {"document": 0.5}


def examples(sentences):
    """Each sentence as written; by its kinds of cue alone, as in an unknown language; and run on from another."""
    rng = random.Random(0)
    others = {language: [s for lang, s, kind in sentences if lang == language and kind != "rule"] for language in LANGS}
    for language, sentence, kind in sentences:
        found, is_rule, weight = features(read(sentence)), kind == "rule", IMPORTANCE.get(kind, 1.0)
        yield found, is_rule, weight
        yield {name: value for name, value in found.items() if not name.startswith("=")}, is_rule, 0.3 * weight
        yield features(read(sentence.rstrip(".?!"))), is_rule, 0.3 * weight
        yield features(read(f"{rng.choice(others[language]).rstrip('.?!')} {sentence}")), is_rule, 0.3 * weight


def fit(sentences):
    rows, labels, importance = zip(*examples(sentences), strict=True)
    vectors = DictVectorizer()
    model = LogisticRegression(C=LOOSENESS, fit_intercept=False, max_iter=1000)
    model.fit(vectors.fit_transform(rows), labels, sample_weight=importance)
    weights = zip(vectors.feature_names_, model.coef_[0], strict=True)
    return {name: round(float(weight), 2) for name, weight in weights if abs(weight) >= SMALLEST_WEIGHT}


def cross_validate(sentences):
    scores = {}
    for fold in range(FOLDS):
        weights = fit([each for number, each in enumerate(sentences) if number % FOLDS != fold])
        for each in sentences[fold::FOLDS]:
            scores[each] = sum(weights.get(name, 0) * value for name, value in features(read(each[1])).items())
    return scores


FILES = sorted((HERE / "rules_data" / "fit").glob("*.txt"))
LANGS = [path.stem for path in FILES]
SENTENCES = [
    (path.stem, sentence, kind) for path in FILES for kind, lines in sections(path).items() for sentence in lines
]

if __name__ == "__main__":
    scores = cross_validate(SENTENCES)
    for language in LANGS:
        own = [each for each in SENTENCES if each[0] == language]
        area = roc_auc_score([each[2] == "rule" for each in own], [scores[each] for each in own])
        print(f"{language}: {len(own)} sentences, area under the ROC curve {area:.3f}")
    WEIGHTS.write_text(json.dumps(fit(SENTENCES), ensure_ascii=False, indent=0, sort_keys=True) + "\n", "utf-8")
