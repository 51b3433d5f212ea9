"""Tuners of decision rules, for use on arrays of held-out scores."""

from sknondecomp.thresholds._class_weights import tune_class_weights
from sknondecomp.thresholds._multilabel import tune_label_thresholds
from sknondecomp.thresholds._online import OFO, ofo_threshold
from sknondecomp.thresholds._search import fta_threshold, sto_threshold

__all__ = [
    "OFO",
    "fta_threshold",
    "ofo_threshold",
    "sto_threshold",
    "tune_class_weights",
    "tune_label_thresholds",
]
