"""From format 2 to format 3. A new field gets the value that has the old behaviour."""

from sknondecomp._storage.schema import KIND, State, kind_of, map_parts, parameter_names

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
    fields = map_parts(_upgraded, state["fields"])
    if fields and kind_of(cls) == "text embedder":
        fields["is_plain"] = True
    return state | {"parameters": added | state["parameters"], "fields": fields}


def _upgraded(old: State) -> State:
    part = ADDED.get(old[KIND], {}) | old
    if part[KIND] == "stream" and part["optimizer"]:  # whose factors had no effect
        for group in part["optimizer"]["param_groups"]:
            group.pop("lr_factor", None)
    if part[KIND] == "held out":
        del part["tail_gap"]  # which the stored threshold has taken in
    if part[KIND] == "fitted" and (evidence := part["rule"].get("evidence")):
        evidence["by_one_member"] = part["model"][KIND] == "network model"
    if part[KIND] == "network model":
        part["design"] = {"column_kinds": None, "monotonic_cst": None} | part["design"]
    if part[KIND] == "number":
        part["style"] = "decimal comma" if "decimal commas" in part["style"] else "decimal point"
        part["unit"] = None if part["lenient"] else ""
    return part
