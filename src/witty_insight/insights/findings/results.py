"""A tool's result, read with the profile of the agent that wrapped it."""

from functools import lru_cache
from pathlib import Path

from witty_insight.insights.findings.outcome import outcome_of
from witty_insight.insights.findings.quoting import quotes_a_file
from witty_insight.insights.steps import ToolUse, text_of
from witty_insight.lineage.profile import (
    Profile,
    Profiles,
    compiled,
    holds,
    profile_files,
    user_profile_folder,
)
from witty_insight.model.json_text import Json


def profile_of(document: Json) -> Profile:
    """By the agent's name, which is all that an imported file or a fleet's document has to go by."""
    folder = user_profile_folder()
    edits = frozenset((path, path.stat().st_mtime_ns) for path in profile_files(folder) if path.exists())
    return _profiles(folder, edits).named(document["agent"]["name"])


@lru_cache(maxsize=1)
def _profiles(folder: Path, edits: object) -> Profiles:
    """`edits` is only a key of the cache, so that a running server sees a changed profile."""
    return Profiles(folder)


def without_noise(use: ToolUse, profile: Profile) -> str:
    result = text_of(use.content)
    for pattern in profile.result_noise:
        result = compiled(pattern).sub("", result)
    return result.strip()


def has_failed(use: ToolUse, profile: Profile) -> bool:
    if use.id in use.step["extra"].get("failed_tool_calls", ()):
        return True
    result = without_noise(use, profile)
    if holds(profile.failures, result):
        return True
    outcome = outcome_of(result)
    return outcome is not None and outcome.failed and not quotes_a_file(use, outcome)
