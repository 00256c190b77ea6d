"""Most agents have no profile, so the general rules alone must get their trajectories right."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import witty_insight
from tests.support.corpus import corpus


def test_twelve_of_the_further_agents_recordings_are_exact_with_only_the_default_profile(tmp_path):
    (score,), paths = corpus("score"), corpus("traffic/more-agents/*.har")
    package = shutil.copytree(Path(witty_insight.__file__).parent, tmp_path / "witty_insight")
    for profile in (package / "lineage/profiles").iterdir():
        if profile.name != "default.toml":
            profile.unlink()
    python = ["env", f"PYTHONPATH={tmp_path}", sys.executable]
    used = subprocess.check_output([*python, "-c", "import witty_insight as w; print(w.__file__)"], text=True)
    assert used.startswith(str(package))
    environment = os.environ | {"WITTY_INSIGHT": shlex.join([*python, "-m", "witty_insight"])}
    scored = subprocess.run([score, *paths], env=environment, capture_output=True, text=True, check=False)
    assert len(re.findall(r"(?m)^exact ", scored.stdout)) >= 12, scored.stdout + scored.stderr
