"""Free text, as a few numbers: a linear model's scores on words, their pairs and pieces."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.linear_model import ridge_regression
from sklearn.utils.extmath import randomized_svd

from sknondecomp._utils.tf_idf import count_terms, learn_terms, terms_of, tf_idf
from sknondecomp._utils.words import tokens
from sknondecomp.tables._columns import MISSING, Column
from sknondecomp.tables._cross_fit import CrossFitTargets
from sknondecomp.tables._kinds import Kind

# A category could learn so many levels, if each repeats this often.
COMMON_LEVELS, MIN_REPEATS = 32, 5
MIN_ROWS = 20  # A column of texts that seldom repeat needs so many rows.
# The average text has at least so many words in a phrase, such as a name, and in prose.
PHRASE, PROSE = 1.5, 4
TRIED_TEXTS = 200
# A stronger ridge penalty is chosen only if it does clearly better.
RIDGES, CLEAR_GAIN = (2.0, 16.0, 128.0), 1.04
PRIOR = 0.3
TOPICS = 32  # With no labels, texts are reduced to so many topics.


def words_per_text(column: Column) -> float:
    """Return the mean words in a text; 0 if the texts repeat as the levels of a category do."""
    if column.kind != "text" or column.levels is None:
        return 0
    counts = column.level_counts
    rare = np.flatnonzero(counts < MIN_REPEATS)
    if counts[rare].sum() < max(MIN_ROWS, np.sort(counts)[:-COMMON_LEVELS].sum() / 2):
        return 0
    tried = map(tokens, sorted(column.texts[i] for i in rare)[:: 1 + len(rare) // TRIED_TEXTS])
    return float(np.mean([sum(map(_is_word, each)) for each in tried]))


def _is_word(token: str) -> bool:
    return token[0].isalpha() and not any(map(str.isdigit, token))


@dataclass(frozen=True, eq=False)
class Text(Kind):
    """Ridge regression on TF-IDF or, with no labels, its main directions."""

    vocabulary: dict[str, int]
    idf: np.ndarray
    coefficients: np.ndarray  # The shape is (terms, outputs).

    name: ClassVar = "text"

    @classmethod
    def fit(
        cls, column: Column, cross_fit: CrossFitTargets | None, is_declared: bool = False
    ) -> tuple[Self, np.ndarray] | None:
        """Return the kind and the rows' values, or None where the column is no free text.

        Short phrases, such as names, count as text only if they say something about the labels.
        """
        if (n_words := PROSE if is_declared else words_per_text(column)) < (
            PHRASE if cross_fit else PROSE
        ):
            return None
        vocabulary, idf, counts = learn_terms([*map(terms_of, column.levels or ())], column.values)
        if vocabulary and (cross_fit is None or len(cross_fit.rows) >= MIN_ROWS):
            features = tf_idf(counts, idf)
            coefficients, values = regress(features, cross_fit) if cross_fit else _topics(features)
            if cross_fit is None or cross_fit.is_informative(values):
                return cls(vocabulary, idf, coefficients.astype(np.float32)), _gaps(column, values)
        # This ignores the words, but still shows which texts are missing.
        silent = cls({}, idf[:0], np.zeros((0, 1), np.float32))
        return (silent, silent.read(column)) if n_words >= PROSE else None

    @property
    def outputs(self) -> list[str]:
        """Name the scores."""
        return [f"_text{i}" for i in range(self.coefficients.shape[1])]

    @property
    def note(self) -> str:
        """Say if the words are not used."""
        return "" if self.vocabulary else "its words do not tell the classes apart on held-out rows"

    def read(self, column: Column) -> np.ndarray:
        """Score the texts."""
        return _gaps(column := column.as_levels(), self._features(column) @ self.coefficients)

    def cross_fitted(self, column: Column, cross_fit: CrossFitTargets) -> np.ndarray:
        """Score training rows again as `fit` did, so that none has taught its own score."""
        column = column.as_levels()
        if not self.vocabulary or self.coefficients.shape[1] != cross_fit.targets.shape[1]:
            return self.read(column)
        return _gaps(column, regress(self._features(column), cross_fit)[1])

    def _features(self, column: Column) -> sparse.csr_array:
        terms = [terms_of(level) if self.vocabulary else [] for level in column.levels or ()]
        return tf_idf(count_terms(terms, self.vocabulary), self.idf)[column.values]


def _gaps(column: Column, values: np.ndarray) -> np.ndarray:
    is_missing = column.per_row([str(v).strip() in MISSING for v in column.levels or ()], True)
    return np.where(is_missing[:, None], np.nan, values)


def regress(
    features: sparse.csr_array, cross_fit: CrossFitTargets
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of features that are not negative, and the rows' unseen scores."""

    def learn(rows: np.ndarray, ridge: float) -> np.ndarray:
        X, weight, targets = features[rows], cross_fit.row_weight[rows], cross_fit.targets[rows]
        # Terms that lean to a class are penalised less, as in Wang and Manning (2012).
        leaning = np.linalg.norm(X.T @ (weight[:, None] * targets), axis=1) / (X.T @ weight + PRIOR)
        scale = np.sqrt(leaning / (np.average(leaning, weights=X.power(2).sum(0) + 1e-12) or 1))
        X.data *= scale[X.indices]
        found = ridge_regression(
            X, targets, ridge, sample_weight=weight, solver="sparse_cg", tol=0.01
        )
        return (found.reshape(-1, len(scale)) * scale).T

    def trial(ridge: float) -> float:
        test, train = cross_fit.rows[::4], np.delete(cross_fit.rows, slice(None, None, 4))
        return cross_fit.correlation(
            features[test] @ learn(train, ridge), cross_fit.targets[test], test
        )

    best, ridge = trial(RIDGES[0]), RIDGES[0]
    for stronger in RIDGES[1:]:
        if (found := trial(stronger)) <= CLEAR_GAIN * abs(best):
            break
        best, ridge = found, stronger
    return cross_fit.fit_out_of_fold(partial(learn, ridge=ridge), features)


def _topics(features: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    directions = randomized_svd(features, TOPICS, random_state=0)[2].T.astype(np.float32)
    return directions, features @ directions
