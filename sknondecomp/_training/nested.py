"""Fitting one of this library's networks or blends inside another of its estimators."""

import copy
from dataclasses import dataclass

from sklearn.base import clone

from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._predictors import Predictor
from sknondecomp._predictors.wrapped import Classifier, Member, WrappedNetwork
from sknondecomp._storage.schema import PUBLIC_CLASSES
from sknondecomp._training import Trainer
from sknondecomp._training.cross_fitting import CrossFitTrainer, trained_on_chunk
from sknondecomp._training.routing import fit_arguments


@dataclass(frozen=True)
class NestedTrainer(Trainer):
    """The trainer of a wrapped network or blend, which brings its own held-out scores."""

    network: Classifier  # In a stream, the network is already fitted.
    # This serves a network that must be fitted through its public methods.
    fallback: CrossFitTrainer

    def fit(self, data: FitData) -> tuple[Predictor, OutOfFoldScores]:
        """Fit a copy of the network."""
        if not self._takes_as_it_is(data, "fit"):
            return self.fallback.fit(data)
        network = clone(self.network)
        return WrappedNetwork(network), network.__sknondecomp_fit__(data)

    def update(self, data: FitData) -> tuple[Predictor, OutOfFoldScores | None]:
        """Train a copy of the network on a chunk."""
        if not self._takes_as_it_is(data, "partial_fit"):
            return WrappedNetwork(trained_on_chunk(Member(self.network), data).estimator), None
        network = copy.copy(self.network)
        return WrappedNetwork(network), network.__sknondecomp_update__(data)

    def _takes_as_it_is(self, data: FitData, method: str) -> bool:
        """Tell whether going past the public methods loses no routing and no user's override."""
        ours = next(base for base in type(self.network).__mro__ if base in PUBLIC_CLASSES)
        is_overridden = any(
            getattr(getattr(self.network, name), "__func__", None) is not getattr(ours, name)
            for name in (method, "predict_proba")
        )
        is_weighted = "sample_weight" in fit_arguments(self.network, data, method)
        return not (is_overridden or data.params or is_weighted != data.is_weighted)
