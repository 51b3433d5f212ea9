"""Shares of sentiment in each test topic of SemEval's tweets."""

from typing import Any

import numpy as np
import pandas as pd
from common import Log, arguments, show, timed, use_one_thread
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sknondecomp import AdjustedQuantifier, DENIMQuantifier, quantify
from sknondecomp.metrics import kld
from sknondecomp.text import AttentionModule, TextEncoder


def tfidf(**options: Any) -> Any:
    """Return logistic regression on words and pairs of words."""
    return make_pipeline(
        TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True),
        LogisticRegression(C=10, max_iter=1000, **options),
    )


MODELS = {
    "attention, adjust=None": make_pipeline(
        TextEncoder(), DENIMQuantifier(module=AttentionModule, adjust=None, random_state=0)
    ),
    "TF-IDF, balanced, counting": tfidf(class_weight="balanced"),
    'TF-IDF, adjust="auto"': AdjustedQuantifier(tfidf(), random_state=0),
    "training share": DummyClassifier(),
}


def read_tweets(data: Any, name: str) -> list[pd.DataFrame]:
    """Return the training and the test tweets."""
    return [
        pd.read_csv(data / "text" / f"{name}.{part}.tsv.gz", sep="\t") for part in ("train", "test")
    ]


def run(model: Any, train: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    """Return the mean KLD over test topics, each smoothed with its own size."""
    seconds = timed(model.fit, train.text, train.label)[1]
    if isinstance(model, DummyClassifier):
        shares = dict.fromkeys(test.topic, model.class_prior_)
    else:
        shares = quantify(model, test.text, groups=test.topic)
    errors = [
        kld([np.mean(labels == c) for c in model.classes_], shares[topic], sample_size=len(labels))
        for topic, labels in test.groupby("topic").label
    ]
    return {"KLD": np.mean(errors), "fit, s": seconds}


def main() -> None:
    """Run what is missing from the log, then print the table."""
    args = arguments(__doc__, sets=["semeval2016_bd", "semeval2017_bd"])
    use_one_thread()
    log = Log(args.results, "tweets")
    for name in args.sets:
        for method, model in MODELS.items():
            log.run({"set": name, "method": method}, run, model, *read_tweets(args.data, name))
    show("Mean KLD over test topics", log.take(), 4)


if __name__ == "__main__":
    main()
