"""From format 2 to format 3. A new field gets the value that has the old behaviour."""

from typing import Any

from sknondecomp._storage.schema import KIND, kind_of, parameter_names

State = dict[str, Any]

ADDED: dict[str, State] = {
    "network model": {"plan": None, "shift": 0.0},
    "member": {"was_sparse": None},
    "fitted": {"out_of_fold_proba": None, "profile": None, "subgroup_rates": None, "seen": None},
    "tuner": {"goal": None},
    "held out": {"member_scores": None, "by_one_member": False, "rows": None, "subgroups": None},
    "layout": {"contrast": None},
    "mixed layout": {"contrast": None},
    "encoding": {"sizes": None},
    "number": {"unit": "", "strays": [], "time_range": None},
    "date": {"zone": "+0000", "strays": [], "time_range": None},
}
ADDED_PARAMETERS: State = {"column_kinds": None, "constraints": None, "monotonic_cst": None}


def upgrade(cls: type, state: State) -> State:
    """Return the same object's state in format 3."""
    taken = {name for base in cls.__mro__ for name in parameter_names(base)}
    added = {name: value for name, value in ADDED_PARAMETERS.items() if name in taken}
    fields = _upgraded(state["fields"])
    if fields and kind_of(cls) == "text embedder":
        fields["is_plain"] = True
    return state | {"parameters": added | state["parameters"], "fields": fields}


def _upgraded(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_upgraded, value))
    if type(value) is not dict:
        return value
    part = ADDED.get(value.get(KIND, ""), {}) | {
        key: _upgraded(item) for key, item in value.items()
    }
    if part.get(KIND) == "stream" and part["optimizer"]:  # whose factors had no effect
        for group in part["optimizer"]["param_groups"]:
            group.pop("lr_factor", None)
    if part.get(KIND) == "held out":
        del part["tail_gap"]  # which the stored threshold has taken in
    if part.get(KIND) == "fitted" and (evidence := part["rule"].get("evidence")):
        evidence["by_one_member"] = part["model"][KIND] == "network model"
    if part.get(KIND) == "network model":
        part["design"] = {"column_kinds": None, "monotonic_cst": None} | part["design"]
    if part.get(KIND) == "number":
        part["style"] = "decimal comma" if "decimal commas" in part["style"] else "decimal point"
        part["unit"] = None if part["lenient"] else ""
    return part
