"""Names by which links find a step. Unlike its number, a step's anchor stays when others are put before it."""

import hashlib
from collections.abc import Sequence

from msgspec.structs import replace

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


def numbered_as_in(session: Sequence[Step], steps: Sequence[Step]) -> list[Step]:
    """Copies of the steps of a trace or a conversation, with the numbers that they have in their session."""
    numbers = dict(zip(anchors_of(session), (step.number for step in session), strict=True))
    prompts = [step for step in session if step.kind == "system_prompt"]
    found, following = [], len(session)
    for step, anchor in zip(reversed(steps), reversed(anchors_of(steps)), strict=True):
        if step.kind == "system_prompt":
            # A trace shows it again.
            own = (one.number for one in prompts if one.conversation == step.conversation)
            found.append(replace(step, number=max((at for at in own if at < following), default=step.number)))
        else:
            found.append(replace(step, number=(following := numbers.get(anchor, step.number))))
    return found[::-1]
