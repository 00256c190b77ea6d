"""Looks through the recorded replies, before the command starts, for what would damage the user's files."""

import re
from collections.abc import Iterator

from witty_insight.errors import WittyError
from witty_insight.replay.keys import WithheldKeys
from witty_insight.replay.plan import Plan, Recorded
from witty_insight.replay.redacted import Secrets
from witty_insight.replay.rewriting import changes_in


def check_marks(plan: Plan, secrets: Secrets) -> None:
    """Raises WittyError if a tool would get a redaction's mark in place of a secret."""
    marked = (call for call in _served(plan) if call.has_marks)
    steps = {call.step for call in marked if any(changes_in(one, secrets.unknown) for one in call.actions)}
    if steps:
        raise WittyError(
            f"a secret was redacted from the reply of step {', '.join(map(str, sorted(steps)))}, and tools would "
            "write [REDACTED] in its place; put it in the environment or in .env under its name, add "
            "--secrets-by-name if it has fewer than 20 characters, or send the mark with --allow-redacted"
        )


def key_warnings(plan: Plan, keys: WithheldKeys) -> Iterator[str]:
    for name in sorted(keys.variables):
        used = re.compile(rf"\$\{{?{re.escape(name)}\b")
        if step := next((call.step for call in _served(plan) if any(map(used.search, call.actions))), None):
            yield f"step {step} uses ${name}, which holds a dummy; --keep-key {name} passes the real value on"


def _served(plan: Plan) -> Iterator[Recorded]:
    calls = (*plan.calls, *(piece for pieces in plan.pieces.values() for piece in pieces))
    return (call for call in calls if not call.is_side and call.step < (plan.live_from or 1 << 62))
