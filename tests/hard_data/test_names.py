"""Users' names and text: matched by name, checked for bad splitting, and stored as they are."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, quick, tagged
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

from sknondecomp import DAMEClassifier, PluginFClassifier, metrics
from sknondecomp._storage import schema
from sknondecomp.exceptions import DataWarning
from sknondecomp.extreme import PLTClassifier
from sknondecomp.measures import ExpectedCost
from sknondecomp.tables import TableTransformer
from sknondecomp.thresholds import tune_class_weights


def shares(**counts):
    return pd.Series(np.repeat([*counts], [*counts.values()])).value_counts(normalize=True)


def test_prevalences_are_matched_by_name():
    true, estimate = shares(ham=55, spam=45), shares(ham=45, spam=55)
    assert metrics.ae(true, estimate) == pytest.approx(0.1)
    assert metrics.se(true.to_dict(), estimate) == pytest.approx(0.01)
    assert metrics.ae(shares(spam=9), estimate) == pytest.approx(0.45)
    for error in (metrics.kld, metrics.nkld, metrics.rae):
        expected = error([0.55, 0.45], [0.45, 0.55], sample_size=100)
        assert error(true, estimate, sample_size=100) == pytest.approx(expected)
    numbered = pd.Series([1, 1, 1, 0]).value_counts(normalize=True)
    assert metrics.ae(numbered, pd.Series([0.25, 0.75])) == 0
    assert metrics.ae(true, [0.55, 0.45]) == 0
    with pytest.warns(DataWarning, match="sort_index"):
        metrics.ae(estimate, [0.45, 0.55])
    with pytest.raises(ValueError, match="no class in common"):
        metrics.ae(true, shares(HAM=5, SPAM=4))


def test_other_values_for_each_class_or_label_are_matched_by_name():
    (X, Y), names = tagged(200, 4), [*"abcd"]
    Y = pd.DataFrame(Y.toarray(), columns=names)
    model = PLTClassifier(random_state=0).fit(X, Y)
    values = pd.Series([0.9, 0.6, 0.3, 0.1], names)
    scores = pd.DataFrame(np.random.default_rng(0).random(Y.shape), columns=names)
    labels = Y.idxmax(axis=1)
    for use in (
        lambda v, s: model.predict_proba(X, threshold=v).toarray(),
        lambda v, s: metrics.precision_at_k(Y, s, k=1, propensities=v),
        lambda v, s: metrics.ndcg_at_k(Y, s, k=2),
        lambda v, s: metrics.make_ranking_scorer("recall", k=1, propensities=v)(model, X, Y),
        lambda v, s: tune_class_weights(labels, s / np.sum(s.__array__(), 1, keepdims=True)),
    ):
        expected = use(values.to_numpy(), scores.to_numpy())
        np.testing.assert_allclose(use(values[::-1], scores[names[::-1]]), expected)
    with pytest.raises(ValueError, match="names differ.*'d', 'e'"):
        model.predict_proba(X, threshold=values.rename({"d": "e"}))
    index = pd.CategoricalIndex(["low", "high"], ["low", "high"], ordered=True)
    assert ExpectedCost(pd.DataFrame([[0, 1], [5, 0]], index, index)).costs == ((0, 5), (1, 0))


TAGS = [["a", "b"], ["b", "a"], ["a"], ["b"], []] * 20


@pytest.mark.parametrize(
    "y, message",
    [
        ([", ".join(row).split(",") if row else [] for row in TAGS], "' a' and 'a' count as two"),
        ([",".join(row).split(",") for row in TAGS], "empty text"),
        ([repr(row).split(",") for row in TAGS], "literal_eval"),
        ([repr(row) for row in TAGS], "saved as text.*literal_eval"),
        ([str(np.array(row)) for row in TAGS], "saved as text"),
        (["|".join(row) for row in TAGS], "saved as text.*split"),
    ],
)
@pytest.mark.filterwarnings("ignore::sknondecomp.exceptions.ReliabilityWarning")
def test_tags_that_were_badly_split_or_never_split_are_named(y, message):
    with pytest.warns(DataWarning, match=message):
        PluginFClassifier(OneVsRestClassifier(LogisticRegression())).fit(blobs(100)[0], y)


@pytest.mark.parametrize(
    "names", [["[0, 9]", "[9, 20]", "[20, 50]"], ["Oslo, NO", "Lima, PE", "Oslo"]]
)
def test_classes_with_commas_get_no_warning(names):
    X, y = blobs(shares=(0.4, 0.3, 0.3))
    assert len(PluginFClassifier(LogisticRegression()).fit(X, np.take(names, y)).classes_) == 3


MARKERS = st.sampled_from(["__kind__", "dict", "items", "number", "csr", "class", "_format"])
TEXTS = MARKERS | st.text(st.characters(categories=["L", "N", "P"]), min_size=1, max_size=6)


@given(st.recursive(TEXTS | st.none(), lambda v: st.dictionaries(TEXTS, v) | st.lists(v)))
def test_any_dict_is_stored_as_it_is(value):
    assert schema._decode(schema.map_parts(lambda part: part, schema._encode(value))) == value


@settings(max_examples=10)
@given(st.lists(TEXTS, min_size=2, max_size=2, unique=True))
@example(["__kind__", "number"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_text_is_stored_as_a_level_a_label_a_column_or_a_key(texts):
    X, y = blobs(120)
    X = pd.DataFrame({texts[0]: np.take(texts, y), texts[1]: X[:, 0]})
    kinds, y = {texts[0]: "category"}, np.take(texts, y)
    inner = make_pipeline(TableTransformer(column_kinds=kinds), LogisticRegression())
    for model in (quick(DAMEClassifier, column_kinds=kinds), PluginFClassifier(inner, cv=2)):
        loaded = pickle.loads(pickle.dumps(model.fit(X, y)))
        np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
        assert (loaded.columns_, repr(loaded)) == (model.columns_, repr(model))


def test_format_4_opens_with_a_level_that_is_spelt_like_its_marker():
    stored = {"__kind__": "category", "codes": {"__kind__": 0, "other": 1}}
    assert schema._decode(stored).codes == {"__kind__": 0, "other": 1}
