"""The calls that a total of tokens or of cost lacks. A failed call is counted as failed, and not here."""

from witty_insight.model.json_text import Json


def is_uncounted(step: Json) -> bool:
    return _is_owed(step) and not {"prompt_tokens", "completion_tokens"} <= step.get("metrics", {}).keys()


def is_unpriced(step: Json) -> bool:
    """Also when only a part of its cost is known."""
    metrics = step.get("metrics", {})
    return _is_owed(step) and ("cost_usd" not in metrics or "cost_lacks" in metrics.get("extra", {}))


def _is_owed(step: Json) -> bool:
    extra = step.get("extra", {})
    return (
        (step["source"] == "agent" or extra.get("kind") == "unread_call")
        and not step.get("is_copied_context")
        and "error" not in extra
        and "in_later_totals" not in extra
        and extra.get("llm_call_count", step.get("llm_call_count")) != 0
    )
