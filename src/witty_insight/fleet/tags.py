"""Tags as keywords of one field, so that a user's keys create no fields in the cluster."""

import re
import struct

from witty_insight.model.json_text import Json
from witty_insight.model.tags import TagFilter, Tags, number_in


def keywords(tags: Tags) -> list[str]:
    """For each tag: its key alone, with its value, and with its number. No key holds = or >."""
    found = []
    for key, value in tags.items():
        found += [key.casefold(), f"{key.casefold()}={value.casefold()}"]
        if (number := number_in(value)) is not None:
            found.append(f"{key.casefold()}>{_sortable(number)}")
    return found


def condition(wanted: TagFilter) -> Json:
    key, relation, value = wanted
    if relation == "holds":
        return {"wildcard": {"tags": f"{key}=*" + re.sub(r"[\\*?]", r"\\\g<0>", str(value)[:200]) + "*"}}
    if isinstance(value, str):
        return {"term": {"tags": key + relation + value}}
    low = "0" * 16 if relation == "<=" else _sortable(value)
    high = "f" * 16 if relation == ">=" else _sortable(value)
    return {"range": {"tags": {"gte": f"{key}>{low}", "lte": f"{key}>{high}"}}}


def _sortable(number: float) -> str:
    """These texts sort as their numbers do. Adding 0 turns -0.0 into 0.0."""
    bits = int.from_bytes(struct.pack(">d", number + 0.0))
    return f"{bits ^ (2**64 - 1 if number < 0 else 2**63):016x}"
