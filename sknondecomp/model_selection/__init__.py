"""Choosing a model: a comparison in one call, and what to search."""

from sknondecomp.model_selection._compare import compare
from sknondecomp.model_selection._search_space import search_space

__all__ = ["compare", "search_space"]
