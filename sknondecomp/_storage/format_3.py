"""From format 3 to format 4. A new field gets the value that has the old behaviour."""

from typing import Any

import numpy as np

from sknondecomp._storage.schema import KIND, State, map_parts


def upgrade(cls: type, state: State) -> State:
    """Return the same object's state in format 4."""
    return state | {"fields": map_parts(_upgraded, state["fields"])}


def _upgraded(part: State) -> State:
    if part[KIND] == "fitted":
        part["seen"] = None  # It held a hash of each training row.
        if part["rule"].get("recalibration"):  # The rates are those of an earlier threshold.
            part["subgroup_rates"] = None
    if part[KIND] == "dense scaler":
        part["typical"] = _typical_row(part)
    return part


def _typical_row(scaler: State) -> np.ndarray:
    """Return central numbers and the commonest levels, which have the code 0."""
    slots: Any = [scaler[name] for name in ("continuous", "two_valued", "with_gaps", "coded")]
    row = np.zeros(1 + np.concatenate(slots).max(initial=0))
    row[scaler["continuous"]] = [np.interp(0, mapped, raw) for raw, mapped in scaler["knots"]]
    centres, (low, high) = scaler["centres"], scaler["pairs"].T
    commoner = np.where(centres > (low + high) / 2, high, low)
    row[scaler["two_valued"]] = np.where(np.isnan(commoner), centres, commoner)
    row[scaler["with_gaps"][scaler["gap_shares"] > 0.5]] = np.nan
    return row
