"""A tool's result, read with the profile of the agent that wrapped it."""

from witty_insight.insights.findings.outcome import outcome_of
from witty_insight.insights.findings.quoting import quotes_a_file
from witty_insight.lineage.profile import Profile, compiled, current_profiles, holds
from witty_insight.model.step import Step, ToolUse, text_of
from witty_insight.model.trajectory import Trajectory

_OPENING = 300


def profile_of(trajectory: Trajectory) -> Profile:
    """Goes by the agent's name, which is all that an imported file or a fleet has."""
    return current_profiles().named(trajectory.agent)


def without_noise(use: ToolUse, profile: Profile) -> str:
    result = text_of(use.result)
    for pattern in profile.result_noise:
        result = compiled(pattern).sub("", result)
    return result.strip()


def was_stopped(use: ToolUse, profile: Profile) -> bool:
    """Whether the user refused or interrupted it."""
    return holds(profile.interruptions, text_of(use.result)[:_OPENING])


def has_failed(step: Step, use: ToolUse, profile: Profile) -> bool:
    if was_stopped(use, profile):
        return False
    if use.is_error:
        return True
    if process := step.process_of(use):
        return process.has_failed
    result = without_noise(use, profile)
    if holds(profile.failures, result):
        return True
    outcome = outcome_of(result)
    return outcome is not None and outcome.failed and not quotes_a_file(step, use, outcome)
