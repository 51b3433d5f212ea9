"""Choosing a model: a comparison in one call, and what to search."""

from sknondecomp.model_selection._compare import compare
from sknondecomp.model_selection._peers import BestConstant as BestConstant
from sknondecomp.model_selection._search_space import search_space
from sknondecomp.model_selection._task import _without_columns as _without_columns

# A stored `best_estimator` may name the two others by this module.
__all__ = ["compare", "search_space"]
