import os
import re
import sys
from pathlib import Path

import pytest
from starlette.routing import Route

from tests.support.commands import witty
from tests.support.network import run_to_end
from tests.support.product import fetch, serving
from tests.support.stories import harbor_job, recorded_run
from witty_insight.pipeline.ingest import Ingest
from witty_insight.server.access import Gate
from witty_insight.server.routes import make_app

# Without ids that exist, nearly every answer would be a 404.
SETTINGS = """
[dictionaries.ids]
values = ["last", "trial"]
[parameters]
id = { dictionary = "ids", probability = 0.7 }
a = { dictionary = "ids", probability = 0.7 }
b = { dictionary = "ids", probability = 0.7 }
[checks.positive_data_acceptance]
expected-statuses = [200, 204, 303, 400, 401, 404]
"""


@pytest.mark.slow
def test_every_route_is_described_and_schemathesis_passes(tmp_path):
    db = tmp_path / "store.db"
    with Ingest(db) as ingest:
        ingest.add(recorded_run().exchanges)
    harbor_job(tmp_path / "job")
    witty("import", tmp_path / "job", "--db", db)
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    routes = {
        re.sub(r":\w+", "", route.path)
        for route in make_app(db, Gate("", None)).routes
        if isinstance(route, Route)
    }
    with serving(db) as url:
        assert fetch(f"{url}/openapi.json")["paths"].keys() == routes
        options = ["--checks=all", "--generation-deterministic", "--max-examples=15", "--no-color"]
        command = [Path(sys.prefix, "bin", "schemathesis"), "run", f"{url}/openapi.json", *options]
        run_to_end(command, 600, cwd=tmp_path, env=os.environ | {"NO_PROXY": "127.0.0.1"})
