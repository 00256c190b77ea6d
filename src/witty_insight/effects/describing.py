"""Turns attributed activities into effects, with repeats and temporary files folded away."""

from collections.abc import Iterable, Mapping
from typing import cast

from msgspec.structs import replace

from witty_insight.effects.attribution import Decision
from witty_insight.effects.git_work import GitWork
from witty_insight.model.effect import Effect, FileAction
from witty_insight.model.exchange import Action, Activity
from witty_insight.model.group import timestamp
from witty_insight.model.places import is_within, place_of


def effects_of(decisions: Iterable[Decision], ends: Mapping[int, Activity], drafts: set[str]) -> list[Effect]:
    """`drafts` are the paths of files that were made only to be renamed."""
    effects: list[Effect] = []
    summaries: dict[Effect, int] = {}
    latest: dict[str | None, FileAction | None] = {}
    git = GitWork()
    for decision in decisions:
        activity = decision.activity
        commit = git.follow(activity)
        if activity.action == Action.ENDED or (
            activity.path in drafts and activity.action in (Action.CREATED, Action.MODIFIED)
        ):
            continue
        effect = _effect(decision, ends.get(activity.ancestry[0]), git)
        if commit:
            effect = replace(effect, commit=commit)
        elif effect.count:
            at = summaries.setdefault(replace(effect, time="", pid=0, count=None), len(effects))
            if at < len(effects):
                effects[at] = replace(effects[at], count=(effects[at].count or 0) + effect.count)
                continue
        elif (
            effect.action == "modified"
            and decision.call
            and latest.get(effect.path) in ("created", "modified")
        ):
            continue
        elif effect.action and effect.action != "read":
            latest |= {effect.old_path: None, effect.path: effect.action}
        effects.append(effect)
    return effects


def _effect(decision: Decision, end: Activity | None, git: GitWork) -> Effect:
    activity, call = decision.activity, decision.call
    effect = Effect(
        kind="file",
        time=timestamp(activity.at_ns),
        pid=activity.pid,
        linked_by=decision.evidence or None,
        count=activity.count,
    )
    if activity.action == Action.CONNECTED:
        return replace(
            effect,
            kind="connection",
            address=activity.address,
            port=activity.port,
            host=activity.host or None,
        )
    if activity.action == Action.STARTED:
        effect = replace(effect, kind="command", argv=activity.argv, argv_is_cut=activity.is_cut)
        if activity.count:
            return effect
        effect = replace(effect, cwd=activity.path, parent_pid=activity.parent_pid)
        if end is None:
            return effect
        return replace(
            effect,
            exit_status=end.status,
            signal=end.signal,
            duration_ms=round((end.at_ns - activity.at_ns) / 10**6),
            cpu_ms=end.cpu_ms,
            max_rss_bytes=end.max_rss_bytes,
            is_tool=bool(
                call and decision.evidence == "command" and end.at_ns <= (call.answered_ns or end.at_ns)
            ),
        )
    action, old_path = cast(FileAction, activity.action.value), activity.old_path or None
    if decision.replaces:
        action, old_path = "created" if activity.is_new else "modified", None
    agent = call.agent if call else decision.agent
    is_outside = agent is not None and any(
        place_of(path, agent.workspace)[0] == "outside"
        and not agent.keeps_to_itself(path)
        and not (is_within(path, agent.workspace.git_folder) and git.has_done(activity))
        for path in filter(None, (activity.path, old_path))
    )
    effect = replace(effect, path=activity.path, action=action, old_path=old_path)
    effect = replace(effect, protected=activity.is_protected, plain_read=activity.is_plain_read)
    return replace(effect, overwrote=bool(old_path and decision.overwrites), outside_workspace=is_outside)
