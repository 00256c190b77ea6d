"""Money and time as people read them."""


def dollars(amount: float) -> str:
    if amount >= 1:
        return f"${amount:,.2f}"
    return f"${amount:.4f}" if amount >= 0.0001 or not amount else "<$0.0001"


def duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return f"{milliseconds:.0f} ms"
    return f"{milliseconds / 1000:.1f} s" if milliseconds < 120_000 else f"{milliseconds / 60_000:,.0f} min"


def label_of(name: str) -> str:
    return name.removesuffix("_ms").removesuffix("_usd").replace("_", " ")


def in_unit_of(name: str, value: float) -> str:
    """The end of a figure's name gives its unit."""
    if name.endswith("_usd"):
        return dollars(value)
    return duration(value) if name.endswith("_ms") else f"{value:,.3f}".rstrip("0").rstrip(".")


UNDER_A_PLAN = "some calls were under a plan, so their dollars are what the API would have cost"
