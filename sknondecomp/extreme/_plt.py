"""Probabilistic label trees."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone

from sknondecomp._data.target import require_classes
from sknondecomp._storage import stored_as
from sknondecomp._utils.bars import counted
from sknondecomp._utils.validation import all_or_nothing, check_number, check_option
from sknondecomp.extreme._base import ExtremeClassifier
from sknondecomp.extreme._compiled import Arrays, arrays, typed
from sknondecomp.extreme._label_tree import Tree, build_tree, joined, least_below
from sknondecomp.extreme._plt_nodes import Nodes, Solver, calibrated, trained
from sknondecomp.extreme._plt_search import Predictor, search, search_and_tune

FOLDS = 5  # Each of several trees leaves out one.
# Between these, "auto" grows several. Work is the sum of each row's cells times its labels.
FEW_LABELS, MIN_ROWS, MAX_WORK = 100, 500, 2**25
# The arity, the most leaves, and the rounds of k-means.
ONE_SHAPE, SEVERAL_SHAPE = (16, 100, 0), (128, 200, 3)
HINGE_C = 1.0


def _count_features(X: Any) -> int:
    return int(np.count_nonzero(np.bincount(X.indices)))


def _is_wide(X: Any) -> bool:
    """Tell whether features are many, as in text. With few, one tree on log loss does as well."""
    return _count_features(X) >= X.shape[0] / 4


@stored_as("sknondecomp.extreme")
class PLTClassifier(ExtremeClassifier):
    """Probabilistic label trees (Jasinska et al. 2016), for very many labels.

    Each label is a leaf of a tree. Each node has a sparse linear model that estimates the
    probability that a row has a label below this node, given that it has one below the parent. A
    label's probability is the product along its path, averaged over the trees. Searches for the top
    k, or for thresholds, are exact.

    Parameters
    ----------
    n_estimators : int or "auto", default="auto"
        The number of trees. With several trees, each holds out a different fifth of the rows, so
        that PluginFClassifier can tune thresholds without refitting. "auto" uses 5 trees for wide
        data such as text, which means more than 100 labels, at least 500 rows, and at least a
        quarter as many features as rows. It uses one tree for other data, in `partial_fit`, and for
        very large data, where the sum over rows of non-zero features times labels exceeds 33
        million.
    C : float or "auto", default="auto"
        The inverse strength of the L2 penalty on log loss. "auto" is 14 sqrt(features / rows),
        clipped to the range from 3 to 20. For several trees on wide data, "auto" instead fits the
        squared hinge loss, and calibrates each tree on its held-out rows. X is scaled as a whole so
        that rows have a length of about 1; for text, normalise each row too.
    tree : {"cluster", "random"}, default="cluster"
        Group labels by balanced 2-means (Prabhu et al. 2018), or at random.
    arity : int or "auto", default="auto"
        The maximum number of children of a node above the last level, which must be a power of 2.
        "auto" is 16 for one tree, and 128 for several.
    max_leaves : int or "auto", default="auto"
        The maximum number of labels under one node of the last level. "auto" is 100 for one tree.
        For several trees, "auto" starts from clusters of up to 200 labels and refines them by
        k-means, which may change their sizes.
    n_passes : int, default=8
        Passes of the solver over a node's rows.
    prune : float, default=0.1
        Weights no larger than this are dropped, before any calibration.
    n_jobs : int, default=None
        The number of threads, or of workers in joblib's active backend. It never changes the
        result.
    random_state : int or RandomState, default=None
        Seeds the tree and the solver.
    verbose : int, default=0
        Above 0, show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_labels,)
        The column numbers of a label matrix, or the classes of a 1-D target.
    coef_ : csc_array of shape (n_nodes, n_features)
        The nodes' weights on the scaled features, with the trees stacked in order.
    intercept_ : ndarray of shape (n_nodes,)
        Their biases.
    n_features_in_ : int
        The number of columns seen in `fit`.

    Notes
    -----
    On wide data such as text, PLT averages five trees, whose nodes have up to 128 children. Each
    tree is fitted on the squared hinge loss with a fifth of the rows held out, and is then
    calibrated on those rows. On other data, PLT fits one tree on log loss, which is several times
    as fast. `partial_fit` trains the existing trees further.

    PLT and FastXML multiply all of X by one factor, so that a typical row has a length of about 1.
    They cap outlying values, and they rescale any column whose values are over 100 times as large
    as those of the others.

    Examples
    --------
    >>> from sklearn.datasets import make_multilabel_classification
    >>> X, Y = make_multilabel_classification(n_classes=20, random_state=0)
    >>> PLTClassifier(random_state=0).fit(X, Y).predict_proba(X, top_k=3).nnz
    300
    """

    def __init__(
        self,
        *,
        n_estimators: int | str = "auto",
        C: float | str = "auto",
        tree: str = "cluster",
        arity: int | str = "auto",
        max_leaves: int | str = "auto",
        n_passes: int = 8,
        prune: float = 0.1,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.C = C
        self.tree = tree
        self.arity = arity
        self.max_leaves = max_leaves
        self.n_passes = n_passes
        self.prune = prune
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Build the trees and train their nodes.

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
        data = self._read(X, y, sample_weight, reset=True)
        self._check_parameters()
        n_trees = self._n_trees(*data[:2])
        numbers = counted(range(n_trees), n_trees, "tree", self.verbose if n_trees > 1 else 0)
        return self._keep([self._fit_tree(*data, n, is_alone=n_trees == 1) for n in numbers])

    @all_or_nothing
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train the nodes on more rows, on log loss, in the trees that are there.

        Each node takes a proximal step from its current weights. The more rows a node has seen, the
        shorter that step is.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            New rows.
        y : array-like or sparse matrix of shape (n_samples, n_labels)
            Their labels, always with a column for every label.
        classes : array-like, default=None
            All the classes; needed on the first call if y is a vector.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.

        Returns
        -------
        self
        """
        first = not self.__sklearn_is_fitted__()
        require_classes(y, classes) if first else self._target.check_classes(classes)
        X, Y, weight = self._read(X, y, sample_weight, reset=first, classes=classes)
        self._check_parameters()
        if first:
            n_trees = 1 if self.n_estimators == "auto" else int(self.n_estimators)
            trees = (self._new_tree(X, Y, n, is_alone=n_trees == 1) for n in range(n_trees))
            fitted = [(tree, Nodes.untrained(tree, X.shape[1])) for tree in trees]
        else:
            fitted = self._fitted_trees()
        for number, (tree, nodes) in enumerate(fitted):
            seen = nodes.positives[0] + weight.sum(dtype=float)
            # Small weights may yet add up, so far fewer are dropped.
            solver = self._solver(X, seen, number, 0.2, shows=True)
            fitted[number] = tree, trained(nodes, tree, X, Y, weight, solver)
        return self._keep(fitted)

    def _check_parameters(self) -> None:
        check_number("C", self.C, 0, 1e6, strict=True, also=["auto"])
        check_number("n_estimators", self.n_estimators, 1, integer=True, also=["auto"])
        check_option("tree", self.tree, ("cluster", "random"))
        check_number("arity", self.arity, 2, integer=True, also=["auto"])
        if self.arity != "auto" and int(self.arity).bit_count() != 1:
            raise ValueError(f"arity must be a power of 2; got {self.arity}.")
        check_number("max_leaves", self.max_leaves, 2, integer=True, also=["auto"])
        check_number("n_passes", self.n_passes, 1, integer=True)
        check_number("prune", self.prune, 0)

    def _n_trees(self, X: Any, Y: sparse.csr_array) -> int:
        if self.n_estimators != "auto":
            return int(self.n_estimators)
        is_affordable = np.diff(X.indptr).astype(float) @ np.diff(Y.indptr) <= MAX_WORK
        is_useful = Y.shape[1] > FEW_LABELS and X.shape[0] >= MIN_ROWS and _is_wide(X)
        return FOLDS if is_affordable and is_useful else 1

    def _folds(self, n_rows: int) -> np.ndarray:
        return np.random.default_rng(self._seed).permutation(n_rows) % FOLDS

    def _new_tree(self, X: Any, Y: sparse.csr_array, number: int, *, is_alone: bool) -> Tree:
        arity, max_leaves, rounds = ONE_SHAPE if is_alone else SEVERAL_SHAPE
        return build_tree(
            X,
            Y,
            cluster=self.tree == "cluster",
            arity=arity if self.arity == "auto" else int(self.arity),
            max_leaves=max_leaves if self.max_leaves == "auto" else int(self.max_leaves),
            rounds=rounds if self.max_leaves == "auto" else 0,
            seed=self._seed + number,
        )

    def _solver(self, X: Any, seen: float, number: int, pruning: float, *, shows: bool) -> Solver:
        """Return the settings for log loss, after rows of this total weight."""
        n_used = _count_features(X)
        C = np.clip(14 * np.sqrt(n_used / seen), 3, 20) if self.C == "auto" else self.C
        run = partial(self._run, unit="part" if shows else None)
        prune = float(pruning * self.prune)
        return Solver(float(C), int(self.n_passes), prune, False, self._seed + number, run)

    def _fit_tree(
        self, X: Any, Y: sparse.csr_array, weight: np.ndarray, number: int, *, is_alone: bool
    ) -> tuple[Tree, Nodes]:
        is_kept = (self._folds(len(weight)) != number % FOLDS) | is_alone | (len(weight) < FOLDS)
        kept, left_out = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
        data = (X, Y, weight) if is_alone else (X[kept], Y[kept], weight[kept])
        tree = self._new_tree(*data[:2], number, is_alone=is_alone)
        solver = self._solver(data[0], data[2].sum(dtype=float), number, 1, shows=is_alone)
        if uses_hinge := self.C == "auto" and not is_alone and _is_wide(X):
            solver = solver._replace(C=HINGE_C, hinge=True)
        nodes = trained(Nodes.untrained(tree, X.shape[1]), tree, *data, solver)
        if uses_hinge:
            nodes = calibrated(nodes, tree, X[left_out], Y[left_out], weight[left_out], solver.seed)
        return tree, nodes

    def _keep(self, fitted: list[tuple[Tree, Nodes]]) -> Self:
        """Stack the trees. The list is emptied, as it is as large as the model."""
        self._trees = [tree for tree, _ in fitted]
        self.intercept_ = np.concatenate([nodes.intercept for _, nodes in fitted])
        self._positives = np.concatenate([nodes.positives for _, nodes in fitted])
        coef = sparse.vstack([nodes.coef for _, nodes in fitted], "csr")
        fitted.clear()
        self.coef_ = coef.tocsc()
        self.coef_.sort_indices()
        return self

    def _fitted_trees(self) -> list[tuple[Tree, Nodes]]:
        parts, size = (self.coef_.tocsr(), self.intercept_, self._positives), len(self._trees[0][1])
        return [
            (tree, Nodes(*(part[number * size : (number + 1) * size] for part in parts)))
            for number, tree in enumerate(self._trees)
        ]

    def _model(self, searched: slice = slice(None)) -> Predictor:
        *nodes, leaves = joined(self._trees)
        return (*nodes, leaves[searched]), arrays(self.coef_), typed(self.intercept_, np.float32)

    def _least(self, thresholds: np.ndarray) -> np.ndarray:
        return np.concatenate([least_below(tree, thresholds) for tree in self._trees])

    def _searcher(self, top_k: int, thresholds: np.ndarray) -> Callable[[Arrays], Arrays]:
        return partial(search, self._model(), top_k, self._least(thresholds))

    def __sknondecomp_for_folds__(self) -> Self:
        """Return a clone with as many trees, which "auto" need not give a fold's fewer rows."""
        return clone(self).set_params(n_estimators=len(self._trees))

    def __sknondecomp_held_out__(self, X: Any, threshold: float) -> sparse.csr_array | None:
        """Score each row of `fit` that had any weight by the tree that left it out, if any did."""
        X, n_labels = self._read_rows(X, reset=False), len(self.classes_)
        if len(self._trees) < FOLDS or X.shape[0] < FOLDS:
            return None
        least, folds = np.full(len(self.intercept_), threshold), self._folds(X.shape[0])
        searches = (
            partial(search, self._model(slice(t, t + 1)), n_labels, least) for t in range(FOLDS)
        )
        parts = [self._in_blocks(each, X[folds == t]) for t, each in enumerate(searches)]
        return sparse.vstack(parts, "csr")[np.argsort(np.argsort(folds, stable=True))]

    def __sknondecomp_ofo__(
        self, X: Any, Y: sparse.csr_array, weight: np.ndarray, counts: Arrays, beta: float
    ) -> None:
        """Update OFO's counts in place, searching each row with the thresholds so far."""
        a, b, floors = counts
        least = self._least(np.maximum(a / b, floors))
        rows = arrays(self._read_rows(X, reset=False))
        search_and_tune(
            self._model(), least, rows, arrays(Y), weight, (a, b, floors.copy()), float(beta)
        )
