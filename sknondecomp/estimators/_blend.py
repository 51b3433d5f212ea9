"""Several classifiers on the same folds, weighted by their out-of-fold scores."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

from sklearn.base import ClassifierMixin
from sklearn.utils import get_tags

from sknondecomp._data import FitData, OutOfFoldScores, Target
from sknondecomp._data.folds import check_cv
from sknondecomp._decision import RuleConfig
from sknondecomp._predictors import Predictor
from sknondecomp._predictors.wrapped import Classifier
from sknondecomp._storage import stored_as
from sknondecomp._training import Trainer
from sknondecomp._training.blending import BlendTrainer
from sknondecomp._training.boosting import BoostingTrainer, require_lightgbm
from sknondecomp._training.cross_fitting import CrossFitTrainer, seeded_clone
from sknondecomp._training.forest import ForestTrainer
from sknondecomp._training.nested import NestedTrainer
from sknondecomp._utils.attributes import FittedAttribute
from sknondecomp._utils.validation import check_n_jobs, check_verbose, draw_seed
from sknondecomp._utils.wrappers import declared_time
from sknondecomp.estimators._base import Estimator
from sknondecomp.estimators._cross_entropy import CrossEntropyClassifier
from sknondecomp.estimators._learner import FitOptions
from sknondecomp.estimators._network import NetworkEstimator

THOROUGH, WIDE_LAYERS = "thorough", (192, 96)


@stored_as("sknondecomp")
class BlendClassifier(Estimator):
    """A weighted mean of several classifiers' calibrated log-odds.

    Every member is fitted on the same folds, and all the copies are kept. The weights minimise
    the log loss of the out-of-fold scores. `predict` takes the likeliest class; to tune the
    decision, wrap the blend in `PluginFClassifier`, which reuses those scores.

    Parameters
    ----------
    estimators : list of classifiers or of (name, classifier) pairs, or "thorough", default=None
        The members, each of which needs `predict_proba`. A grid search can set the parameters of a
        named member as `<name>__<parameter>`. The default members are the built-in network and
        regularised boosted trees. They take a raw table, and fitting them needs the extra `boost`.
        "thorough" adds a wide network, randomised boosted trees and a forest to those two.
    column_kinds : dict, default=None
        How the default members read some columns of a raw table, as in `DAMEClassifier`.
    monotonic_cst : dict or array-like of shape (n_features,), default=None
        Monotonic constraints for the default members, as in `DAMEClassifier`.
    cv : "auto", int, float, splitter, list of splits or False, default="auto"
        The cross-validation folds. "auto" uses 8 for two classes, and 5 for more. False holds no
        rows out, and gives the members equal weights.
    time : str or int, default=None
        The name or position of a column of dates or numbers that says when each row happened, in
        any order. The model is then judged by backtests: three for cv="auto", or as many as a
        number in `cv` says. A splitter in `cv` sees the rows in time order.
    n_jobs : int, default=None
        The number of folds to fit in parallel; -1 uses all processors. It does not change the
        result.
    random_state : int or RandomState, default=None
        Seeds the folds, and members that have no seed.
    verbose : int, default=0
        Above 0, show progress bars.

    Attributes
    ----------
    columns_ : dict
        For each column, a named tuple of its `kind`, whether it is `used`, and a `note`.
    weights_ : ndarray of shape (n_members,)
        Each member's weight. The built-in members are in the order that `estimators` names them.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        The column names seen in `fit`, if X had any.

    Notes
    -----
    The blend keeps every member's copy from every fold, and averages their log-odds. It calibrates
    each member, chooses non-negative weights that minimise the log loss with a penalty for unequal
    weights, and calibrates the result. The default trees have 16 leaves, and each sees half the
    columns and 80% of the rows.

    `BlendClassifier("thorough")` takes longer and gains more. It adds a network with layers of 192
    and 96, boosted trees with 32 leaves and random thresholds, and 40 extremely randomised trees
    for each fold. It is stored, explained and constrained as the default blend is, and can take
    tens of megabytes.

    On macOS, the pip packages of torch and LightGBM each load their own OpenMP runtime, and users
    report crashes when both run several threads (PyTorch, LightGBM). The default trees therefore
    use one thread, and `n_jobs` runs the folds side by side. Give an `LGBMClassifier` of your own
    `n_jobs=1`. If a fit still crashes, set `OMP_NUM_THREADS=1` before Python starts. This advice
    has not been tested on a Mac.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sknondecomp import PluginFClassifier
    >>> X, y = make_classification(600, 6, weights=[0.85], class_sep=2, random_state=0)
    >>> model = PluginFClassifier(BlendClassifier(), measure="q_mean", random_state=0)
    >>> model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.8
    True
    """

    measure, pos_label = "q_mean", None  # A blend makes no decision, so these have no effect.
    weights_ = FittedAttribute("_fitted.predictor.weights")
    score = ClassifierMixin.score
    _tunes_rule = False

    def __init__(
        self,
        estimators: list[Any] | str | None = None,
        *,
        column_kinds: dict[Any, str] | None = None,
        monotonic_cst: Any = None,
        cv: Any = "auto",
        time: str | int | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.estimators = estimators
        self.column_kinds = column_kinds
        self.monotonic_cst = monotonic_cst
        self.cv = cv
        self.time = time
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters and, if `deep`, the named members with theirs.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include the members.

        Returns
        -------
        dict
        """
        params = super().get_params(deep=False)
        for name, member in self._named().items() if deep else ():
            params[name] = member
            params |= {f"{name}__{key}": value for key, value in member.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, a named member, or one of its own as `<name>__<parameter>`.

        Parameters
        ----------
        **params : dict
            Parameter names and values.

        Returns
        -------
        self
        """
        self.estimators = params.pop("estimators", self.estimators)
        if params.keys() & (named := self._named()):
            self.estimators = [(name, params.pop(name, member)) for name, member in named.items()]
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        tags, members = super().__sklearn_tags__(), self._members() or [CrossEntropyClassifier()]
        inputs = [get_tags(m).input_tags for m in members if hasattr(m, "__sklearn_tags__")]
        for name in ("sparse", "allow_nan", "string"):
            setattr(tags.input_tags, name, all(getattr(each, name) for each in inputs))
        return tags

    def __sknondecomp_fit__(self, data: FitData) -> OutOfFoldScores:
        """Fit on a wrapper's data, and give it the held-out scores."""
        self._check_params()
        own = replace(data, X=self._rows(data.X), seed=draw_seed(self.random_state))
        config = self._rule_config(own.target, own.seed)
        self._fitted, held_out = self._train(self._trainer(config, None), own, config)
        return held_out

    def _members(self) -> list[Any]:
        given = self.estimators if isinstance(self.estimators, list | tuple) else []
        return [item[-1] if isinstance(item, tuple) else item for item in given]

    def _named(self) -> dict[str, Any]:
        given = self.estimators if isinstance(self.estimators, list | tuple) else []
        return dict(given) if all(isinstance(i, tuple) and len(i) == 2 for i in given) else {}

    def _options(self) -> FitOptions:
        return FitOptions(self.cv, declared_time(self))

    def _check_params(self) -> None:
        check_cv(self.cv)
        check_n_jobs(self.n_jobs)
        check_verbose(self.verbose)
        if self.estimators in (None, THOROUGH):
            require_lightgbm()
        elif self.column_kinds is not None or self.monotonic_cst is not None:
            raise ValueError(
                "column_kinds and monotonic_cst are for the default members. With your own "
                "estimators, set them on each of those."
            )
        elif not self._members():
            raise ValueError(
                f'estimators must be a list of classifiers or "thorough"; got {self.estimators!r}.'
            )
        elif any(isinstance(item, tuple) for item in self.estimators):
            names = {n for n in self._named() if "__" not in n} - {*self.get_params(deep=False)}
            if len(names) < len(self.estimators):
                raise ValueError(
                    "Name all of the estimators or none. The names must differ from each other "
                    "and from BlendClassifier's parameters, and must not contain '__'."
                )

    def _rule_config(self, target: Target, seed: int) -> RuleConfig:
        if target.is_matrix:
            raise ValueError(
                "BlendClassifier takes one label per row. For a matrix of labels, use "
                "PluginFClassifier() or PluginFClassifier(PLTClassifier())."
            )
        return RuleConfig(target, self.measure, None, seed)

    def _trainer(self, config: RuleConfig, start: Predictor | None) -> Trainer:
        if members := self._members():
            return BlendTrainer([self._member_trainer(m, config) for m in members], self.verbose)
        reading: Any = {"column_kinds": self.column_kinds, "monotonic_cst": self.monotonic_cst}
        network = partial(CrossEntropyClassifier, **reading, verbose=self.verbose)
        trainers = [
            self._member_trainer(network(), config),
            BoostingTrainer(self.n_jobs, **reading),
        ]
        if self.estimators == THOROUGH:
            trainers += [
                self._member_trainer(network(hidden_layer_sizes=WIDE_LAYERS), config),
                BoostingTrainer(self.n_jobs, **reading, is_randomised=True),
                ForestTrainer(self.n_jobs, **reading),
            ]
        return BlendTrainer(trainers, self.verbose)

    def _member_trainer(self, member: Classifier, config: RuleConfig) -> Trainer:
        member = seeded_clone(member, config.seed)
        trainer = CrossFitTrainer(
            member, keeps_folds=True, verbose=self.verbose, n_jobs=self.n_jobs
        )
        if not isinstance(member, NetworkEstimator):
            return trainer
        return NestedTrainer(member.set_params(pos_label=config.target.positive), trainer)
