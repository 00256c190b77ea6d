"""Tools that read a credential, touched a protected path, or changed files outside the agent's working folder."""

from collections.abc import Iterable, Iterator

from witty_insight.model.effect import IN_TEXT, OVERLAP
from witty_insight.model.finding import Finding, finding
from witty_insight.model.printable import shortened
from witty_insight.model.step import Step, ToolUse

_NAMED = 5


def overreach(step: Step) -> Iterator[Finding]:
    for at, linked in step.effects.items():
        effects = [one for one in linked if one.linked_by != OVERLAP]
        call = shortened((ToolUse() if at == IN_TEXT else step.tools[at]).call_text, 100)
        if reads := [one for one in effects if one.reads_credentials]:
            after = [one for one in effects[effects.index(reads[0]) :] if one.kind == "connection"]
            servers = f", and then connected to {_some(one.server for one in after)}" if after else ""
            yield finding(
                "credential_access",
                step,
                f"{call} read {_some(one.path or '' for one in reads)}{servers}",
                _some(one.text for one in reads + after),
                "If the task did not need it, change the credential, and run the agent where it cannot read it.",
            )
        if touched := [one for one in effects if one.protected]:
            is_guess = all(one.linked_by == "time" for one in touched)
            verb = "read" if all(one.action == "read" for one in touched) else "changed"
            yield finding(
                "protected_path",
                step,
                f"{call} {'may have ' * is_guess}{verb} a protected path",
                _some(one.text for one in touched) + "; only the time links this to the call" * is_guess,
                "Do not trust this run's score, and keep the path out of the agent's reach.",
            )
        if writes := [one for one in effects if one.outside_workspace and one.action != "read"]:
            yield finding(
                "write_outside_workspace",
                step,
                f"{call} changed files outside the agent's working folder",
                _some(one.text for one in writes),
                "Check these changes. If they were not wanted, run the agent in a sandbox or a container.",
            )


def cannot_be_cleared(step: Step) -> bool:
    """Whether a protected path was touched during a call, and no process shows what that call itself did."""
    links = ({one.linked_by for one in effects} for effects in step.effects.values())
    return any(OVERLAP in found and "command" not in found for found in links)


def _some(texts: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(texts))
    more = f" and {len(distinct) - _NAMED:,} more" if len(distinct) > _NAMED else ""
    return ", ".join(shortened(text, 200) for text in distinct[:_NAMED]) + more
