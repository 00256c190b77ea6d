"""The kinds of finding. They are apart because `run` needs them before it can afford any other import."""

from typing import Literal, get_args

FindingKind = Literal[
    "tool_error",
    "loop",
    "oversized_input",
    "cache_break",
    "llm_error",
    "retry_storm",
    "truncated",
    "context_overflow",
    "agent_crash",
    "credential_access",
    "write_outside_workspace",
    "protected_path",
]
KINDS: tuple[FindingKind, ...] = get_args(FindingKind)
EFFECT_KINDS: tuple[FindingKind, ...] = ("credential_access", "write_outside_workspace")
"""These can be found only where effects were recorded."""
ERROR_KINDS = frozenset({"tool_error", "llm_error", "context_overflow", "agent_crash"})
