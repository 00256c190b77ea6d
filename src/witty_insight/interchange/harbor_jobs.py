"""What a Harbor job says of its trials: the task of each, and the rewards that its verifier gave."""

from pathlib import Path

from witty_insight.interchange import atif_files, files
from witty_insight.model.json_text import as_dict, as_dicts
from witty_insight.model.tags import Tags, tags_among


def trial_tags(trajectory: Path, boundary: Path) -> Tags:
    """A trial keeps a trajectory in `agent/`, or in `steps/NAME/agent/` if its task has several steps."""
    agent = trajectory.absolute().parent
    is_step = agent.parent.parent.name == "steps"
    file = files.inside(boundary, (agent.parents[2] if is_step else agent.parent) / "result.json")
    trial = as_dict(atif_files.read_one(file)) if file and agent.name == "agent" else {}
    if "task_name" not in trial:
        return {}
    steps = (one for one in as_dicts(trial.get("step_results")) if one.get("step_name") == agent.parent.name)
    verdict = next(steps, {}) if is_step else trial
    names = {"task": trial["task_name"], "trial": trial.get("trial_name"), "step": verdict.get("step_name")}
    return tags_among(as_dict(as_dict(verdict.get("verifier_result")).get("rewards"))) | tags_among(names)
