"""Classifiers for very many labels. They need Numba, from the extra `extreme`."""

from sknondecomp.extreme._fastxml import FastXMLClassifier
from sknondecomp.extreme._plt import PLTClassifier

__all__ = ["FastXMLClassifier", "PLTClassifier"]
