"""How the network estimators read raw tables."""

from sknondecomp.tables._encoder import TableEncoder

__all__ = ["TableEncoder"]
