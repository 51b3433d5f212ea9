"""The methods that Sanyal et al. (2018) compare with.

ANN 0-1 is `CrossEntropyClassifier()`, ANN-p is `CrossEntropyClassifier(
class_weight="balanced")` and ANN-PG is `PluginFClassifier(tuner="sto")`.
"""

from sknondecomp.estimators._cross_entropy import CrossEntropyClassifier
from sknondecomp.estimators._struct_ann import StructANNClassifier

__all__ = ["CrossEntropyClassifier", "StructANNClassifier"]
