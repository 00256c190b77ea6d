"""Names by which links find a step. Unlike its number, a step's anchor stays when others are put before it."""

import hashlib
from collections.abc import Sequence

from witty_insight.model.step import Step


def anchors_of(steps: Sequence[Step]) -> list[str]:
    """A step that is no call is counted back from the next call of its conversation, so that must be given too."""
    anchors: list[str] = []
    following: dict[str, tuple[str, int]] = {}
    for step in reversed(steps):
        if step.is_call:
            following[step.conversation] = _anchor(step.call.call_id), 0
        call, back = following.get(step.conversation, (_anchor(step.conversation), 0))
        following[step.conversation] = call, back + 1
        anchors.append(f"{call}-{back}" if back else call)
    return anchors[::-1]


def _anchor(id: str) -> str:
    return f"at-{hashlib.sha256(id.encode(errors='replace')).hexdigest()[:12]}"
