"""A real OpenSearch cluster of two nodes, on loopback. The second holds data only, so it can be killed."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import Request

from tests.support.parts import require, require_programs
from tests.support.product import bare_environment, fetch, free_port

INSTALL = Path(sys.prefix, "opensearch")
HOME = INSTALL / "libexec/opensearch"
# It will not run as root, and another user might not reach the install.
AS_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"] * (os.geteuid() == 0)


class Cluster:
    def __init__(self, folder):
        self._folder, self._nodes = folder, {}
        self._ports = {name: (free_port(), free_port()) for name in ("first", "second")}
        self.url = f"http://127.0.0.1:{self._ports['first'][0]}"

    def new_fleet(self):
        return f"{self.url}/t{uuid.uuid4().hex[:8]}"

    def ask(self, method, path, body=None):
        data = body and json.dumps(body).encode()
        return fetch(Request(self.url + path, data, {"Content-Type": "application/json"}, method=method))

    def start(self, name):
        folder, (http, transport) = self._folder / name, self._ports[name]
        shutil.copytree(HOME / "config", folder / "config", dirs_exist_ok=True)
        options = folder / "config/jvm.options"
        options.write_text(
            re.sub(r"(?m)^.*(logs/|-Xm[sx]|HeapDump).*$", "", options.read_text()) + "\n-Xms768m\n-Xmx768m\n"
        )
        settings = {
            "node.name": name,
            "node.roles": ["data", "ingest"] + ["cluster_manager"] * (name == "first"),
            "network.host": "127.0.0.1",
            "http.port": http,
            "transport.port": transport,
            "discovery.seed_hosts": [f"127.0.0.1:{self._ports['first'][1]}"],
            "cluster.initial_cluster_manager_nodes": ["first"],
            "cluster.routing.allocation.disk.threshold_enabled": False,
            "path.data": str(folder / "data"),
            "path.logs": str(folder / "logs"),
        }
        (folder / "config/opensearch.yml").write_text(json.dumps(settings))
        environment = bare_environment(
            folder,
            OPENSEARCH_JAVA_HOME=INSTALL / "lib/jvm",
            OPENSEARCH_PATH_CONF=folder / "config",
            OPENSEARCH_TMPDIR=folder,
        )
        with (folder / "output").open("w") as log:
            self._nodes[name] = subprocess.Popen(
                [*AS_USER, HOME / "bin/opensearch"], env=environment, stdout=log, stderr=log
            )

    def kill(self, name):
        node = self._nodes.pop(name)
        node.kill()
        node.wait()

    def wait_until_green(self):
        deadline = time.monotonic() + 600
        while True:
            with suppress(OSError):
                health = self.ask("GET", "/_cluster/health")
                if (health["status"], health["number_of_nodes"]) == ("green", len(self._nodes)):
                    return
            for name, node in self._nodes.items():
                assert node.poll() is None, (self._folder / name / "output").read_text()[-3000:]
            assert time.monotonic() < deadline, "the cluster did not become green"
            time.sleep(0.5)

    def stop(self):
        for name in list(self._nodes):
            self.kill(name)


@contextmanager
def two_nodes(folder):
    require(HOME.is_dir(), "OpenSearch is not installed: run scripts/setup --all with micromamba installed")
    if AS_USER:
        require_programs("unshare")
        tried = subprocess.run([*AS_USER, "true"], capture_output=True)
        require(
            tried.returncode == 0, "the right to make a user namespace, as OpenSearch will not run as root"
        )
    (HOME / "plugins").mkdir(exist_ok=True)
    cluster = Cluster(folder)
    try:
        for name in ("first", "second"):
            cluster.start(name)
        cluster.wait_until_green()
        yield cluster
    finally:
        cluster.stop()
