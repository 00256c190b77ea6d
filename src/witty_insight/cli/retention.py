"""The values that say how much of a store to keep."""

import re

from witty_insight.cli.values import Parsed


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([KMGT])(?:I?B)?", text.strip().upper())
    if not (found and float(found[1]) >= 0.001):
        raise ValueError("give a size with its unit, such as 500M or 2G")
    return int(float(found[1]) * 1024 ** (1 + "KMGT".index(found[2])))


def _age(text: str) -> str:
    if not re.fullmatch(r"[1-9]\d{0,3}[mhdw]", age := text.strip().lower()):
        raise ValueError("give an age such as 12h or 30d")
    return age


SIZE, AGE = Parsed(_size), Parsed(_age)
