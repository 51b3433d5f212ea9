"""What every picture shares."""

import re
from typing import Any, Self

LEGEND_CLASSES = 10  # A legend of more classes would hide the picture.


class Display:
    """Makes the axes; a subclass draws on them."""

    name: str | None = None

    def plot(self, ax: Any = None, *, name: str | None = None) -> Self:
        """Draw the picture.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.
        name : str, default=None
            Names the model in the legend or, in a picture that has none, in the title.

        Returns
        -------
        self
        """
        try:
            import matplotlib
        except ImportError as error:
            raise ImportError(
                f"{type(self).__name__} needs matplotlib. Install sknondecomp with the extra "
                "`plot`, or run `pip install matplotlib`."
            ) from error
        # Class names and texts are users' words, in which "$" starts no formula.
        with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
            if ax is None:
                import matplotlib.pyplot as plt

                ax = plt.subplots(figsize=self._size(), layout="constrained")[1]
            self.ax_, self.figure_ = ax, ax.figure
            self.name = self.name if name is None else name
            self._draw(ax)
            if self.name is not None and ax.get_legend() is None:
                ax.set_title(self.name)
        return self

    def _named(self, label: str) -> str:
        """Return a legend's entry; the space keeps matplotlib from hiding a name like "_old"."""
        return label if self.name is None else re.sub("^_", " _", f"{self.name}: {label}")

    def _size(self) -> tuple[float, float] | None:
        return None

    def _draw(self, ax: Any) -> None:
        raise NotImplementedError
