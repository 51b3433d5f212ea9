"""FastXML: a forest that splits rows by the labels that they rank highly."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from sknondecomp._storage import stored_as
from sknondecomp._utils.validation import all_or_nothing, check_number
from sknondecomp.extreme._base import ExtremeClassifier
from sknondecomp.extreme._compiled import Arrays, arrays, stacked_rows
from sknondecomp.extreme._fastxml_trees import grow_tree, search


def _grow_task(*arguments: Any) -> Any:
    # A plain function travels to a cluster by name, and finds the workers' own cache.
    return grow_tree(*arguments)


@stored_as("sknondecomp.extreme")
class FastXMLClassifier(ExtremeClassifier):
    """FastXML (Prabhu and Varma 2014), a tree ensemble for very many labels.

    Each node splits its rows so that both sides' label rankings have a high nDCG, and learns that
    split with a sparse logistic regression. A label's probability is its mean frequency in the
    leaves that a row reaches.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    C : float, default=1.0
        The inverse strength of the penalty. X is scaled as a whole so that rows have a
        length of about 1; for text, normalise each row too.
    l1_ratio : float, default=0.25
        The fraction of L1 in the elastic-net penalty. The published value is 1, which gives the
        smallest model. Adding some L2 usually improves the ranking.
    max_leaf_size : int, default=10
        A node with no more rows than this is a leaf.
    max_leaf_labels : int, default=100
        How many label frequencies a leaf keeps.
    n_jobs : int, default=None
        The number of threads, or of workers in joblib's active backend. It never changes the
        result.
    random_state : int or RandomState, default=None
        Seeds the trees.
    verbose : int, default=0
        Above 0, show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_labels,)
        The column numbers of a label matrix, or the classes of a 1-D target.
    n_features_in_ : int
        The number of columns seen in `fit`.

    Notes
    -----
    FastXML adds some L2 to the published L1 penalty, which usually improves its ranking. On wide
    data, `l1_ratio=1` gives a model that is several times smaller.

    Examples
    --------
    >>> from sklearn.datasets import make_multilabel_classification
    >>> X, Y = make_multilabel_classification(n_classes=20, random_state=0)
    >>> FastXMLClassifier(random_state=0).fit(X, Y).predict_proba(X, top_k=3).nnz
    300
    """

    def __init__(
        self,
        *,
        n_estimators: int = 100,
        C: float = 1.0,
        l1_ratio: float = 0.25,
        max_leaf_size: int = 10,
        max_leaf_labels: int = 100,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.C = C
        self.l1_ratio = l1_ratio
        self.max_leaf_size = max_leaf_size
        self.max_leaf_labels = max_leaf_labels
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees, each on all the rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Finite features.
        y : array-like or sparse matrix of shape (n_samples, n_labels)
            A matrix of 0 and 1, or a vector of classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.

        Returns
        -------
        self
        """
        check_number("C", self.C, 0, 1e6, strict=True)
        check_number("l1_ratio", self.l1_ratio, 0, 1)
        for name in ("n_estimators", "max_leaf_size", "max_leaf_labels"):
            check_number(name, getattr(self, name), 1, integer=True)
        X, Y, weight = self._read(X, y, sample_weight, reset=True)
        penalty = float(self.C), float(self.l1_ratio)
        settings = (X.shape[1], *penalty, int(self.max_leaf_size), int(self.max_leaf_labels))
        shared = (arrays(X), arrays(Y), weight, 1 / np.log2(2 + np.arange(Y.shape[1])), settings)
        seeds = np.random.default_rng(self._seed).integers(2**62, size=self.n_estimators)
        trees = self._run(_grow_task, [(*shared, seed) for seed in seeds.tolist()], "tree")
        lefts, biases, entries = zip(*trees, strict=True)
        roots = np.cumsum([0, *map(len, lefts[:-1])], dtype=np.int64)
        nodes = roots, np.concatenate(lefts), np.concatenate(biases)
        self._forest = (nodes, arrays(stacked_rows(list(entries), max(X.shape[1], Y.shape[1]))))
        return self

    def _searcher(self, top_k: int, thresholds: np.ndarray) -> Callable[[Arrays], Arrays]:
        return partial(search, self._forest, self.n_features_in_, top_k, thresholds)
