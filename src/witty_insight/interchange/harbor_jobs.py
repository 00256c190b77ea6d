"""What a Harbor job says of its trials. Each trial is to be one session, with its task and its rewards."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from witty_insight.atif.copies import TRIAL
from witty_insight.interchange import atif_files, files
from witty_insight.model.json_text import Json, as_dict, as_dicts, as_str
from witty_insight.model.tags import Tags, tags_among

_RESULT = "result.json"
_MAIN_THREAD = re.compile(r"trajectory(?:\.cont-\d+)?\.json")


class Trial(NamedTuple):
    folder: Path
    result: Json

    @property
    def tags(self) -> Tags:
        names = {"task": self.result["task_name"], "trial": self.result.get("trial_name")}
        steps = {f"step.{name}": _rewards(step).get("reward") for name, step in self._steps().items()}
        return tags_among(_rewards(self.result)) | tags_among(names | steps)

    def marked(self, document: Json, path: Path) -> Json:
        """The trial's id keeps equal trajectories apart, and that of each step is continued by the next."""
        id = self.result.get("id") or self.result.get("trial_name")
        document = document | {"extra": as_dict(document.get("extra")) | {TRIAL: id}}
        agents, here = (
            [self.folder / "steps" / name / "agent" for name in self._steps()],
            path.resolve().parent,
        )
        if (
            here in agents
            and _MAIN_THREAD.fullmatch(path.name)
            and not document.get("continued_trajectory_ref")
        ):
            later = (agent / "trajectory.json" for agent in agents[agents.index(here) + 1 :])
            if following := next(filter(os.path.isfile, later), None):
                document["continued_trajectory_ref"] = os.path.relpath(following, here)
        return document

    def stand_in(self) -> Json:
        """For a trial with no trajectory. Those are mostly failures, so leaving them out would raise the mean."""
        error = as_str(as_dict(self.result.get("exception_info")).get("exception_type"))
        note = "The trial left no trajectory that can be read." + f" It ended with {error}." * bool(error)
        agent = as_dict(self.result.get("agent_info"))
        return {
            "schema_version": "ATIF-v1.6",
            "session_id": as_str(self.result.get("trial_name")) or self.folder.name,
            "agent": {name: as_str(agent.get(name)) or "unknown" for name in ("name", "version")},
            "steps": [{"step_id": 1, "source": "system", "message": note}],
            "notes": note,
            "extra": {"complete": False},
        }

    def _steps(self) -> dict[str, Json]:
        return {as_str(step.get("step_name")): step for step in as_dicts(self.result.get("step_results"))}


def trial_of(path: Path, boundary: Path) -> Trial | None:
    """Takes a trial's result, or a trajectory in its `agent/`, or in `steps/NAME/agent/` if it has several steps."""
    folder = path.resolve().parent
    if folder.name == "agent":
        folder = folder.parents[2] if folder.parent.parent.name == "steps" else folder.parent
    elif path.name != _RESULT:
        return None
    file = files.inside(boundary, folder / _RESULT)
    result = as_dict(atif_files.read_one(file)) if file else {}
    return Trial(folder, result) if {"task_name", "trial_name"} <= result.keys() else None


def _rewards(result: Json) -> Json:
    return as_dict(as_dict(result.get("verifier_result")).get("rewards"))
