"""The categories of this library's warnings, for `warnings.filterwarnings`."""

__all__ = ["DataWarning", "ParameterWarning", "ReliabilityWarning", "ShiftWarning"]


class DataWarning(UserWarning):
    """A label or a column may have been read differently from how it was meant."""


class ParameterWarning(UserWarning):
    """A parameter was guessed, or cannot take effect."""


class ReliabilityWarning(UserWarning):
    """The threshold or the estimated prevalences may be unreliable, given the held-out rows."""


class ShiftWarning(UserWarning):
    """New rows differ from the training rows in a way that the model cannot follow."""
