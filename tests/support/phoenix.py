"""A real Arize Phoenix. Its gRPC port binds every interface, so start it only in a private network."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.request import Request

from tests.support.parts import require
from tests.support.product import bare_environment, fetch, listening

PYTHON = Path(sys.prefix, "phoenix", "bin", "python")
PORT = 6006
TOTALS = "{ projects { edges { node { name tokenCountPrompt tokenCountCompletion } } } }"


@contextmanager
def phoenix(folder):
    require(PYTHON.exists(), "Phoenix is not installed: run scripts/setup --all")
    environment = bare_environment(
        folder,
        PHOENIX_WORKING_DIR=folder,
        PHOENIX_HOST="127.0.0.1",
        PHOENIX_PORT=PORT,
        PHOENIX_TELEMETRY_ENABLED="false",
        PHOENIX_ALLOW_EXTERNAL_RESOURCES="false",
    )
    with (folder / "phoenix.log").open("w") as log:
        command = [PYTHON, "-m", "phoenix.server.main", "serve"]
        with listening(command, PORT, patience=300, env=environment, stdout=log, stderr=log) as url:
            yield url


def totals_shown(url):
    asked = Request(
        f"{url}/graphql", json.dumps({"query": TOTALS}).encode(), {"Content-Type": "application/json"}
    )
    projects = (edge["node"] for edge in fetch(asked)["data"]["projects"]["edges"])
    return {found["name"]: (found["tokenCountPrompt"], found["tokenCountCompletion"]) for found in projects}
