"""Harbor's own validators, which scripts/setup installs beside the environment's packages."""

import json
import os
import sys
from pathlib import Path

from tests.support.product import succeed

RELEASES = {"1.6": "0.5.0", "1.7": "0.22.0", "1.8": "0.26.0"}
_JUDGE = """
import json, sys
from harbor.utils.trajectory_validator import TrajectoryValidator
def errors(document):
    validator = TrajectoryValidator()
    return [] if validator.validate(document) else validator.errors
json.dump([errors(document) for document in json.load(sys.stdin)], sys.stdout)
"""


def _folder(version):
    folder = Path(sys.prefix) / f"harbor-{RELEASES[version]}"
    assert folder.is_dir(), "Harbor's validator is not installed: run scripts/setup"
    return str(folder)


def assert_valid_atif(document):
    if _folder("1.6") not in sys.path:
        sys.path.append(_folder("1.6"))
    from harbor.utils.trajectory_validator import TrajectoryValidator

    validator = TrajectoryValidator()
    assert validator.validate(document), validator.errors


def harbor_errors(version, documents):
    """A list for each document. Give the path of a file instead, and its images are looked for too."""
    environment = os.environ | {"PYTHONPATH": _folder(version)}
    done = succeed([sys.executable, "-c", _JUDGE], input=json.dumps(documents, default=str), env=environment)
    return json.loads(done.stdout)
