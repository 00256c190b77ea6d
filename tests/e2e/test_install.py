"""The demo, installed into a fresh environment away from the checkout."""

import shutil
import sys

import pytest

from tests.support.demo import assert_demo_story, suggested_export
from tests.support.ebpf import require_ebpf
from tests.support.parts import require_programs
from tests.support.product import bare_environment, succeed

UV = [sys.executable, "-m", "uv"]
SLOW = 600


@pytest.fixture(scope="module")
def repository(tmp_path_factory, pytestconfig):
    """What a commit of the working tree would hold, so with nothing that was built in place."""
    require_programs("git")
    root, copy = pytestconfig.rootpath, tmp_path_factory.mktemp("repository")
    names = succeed(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=root).stdout
    for name in names.split("\0"):
        if (root / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, copy / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        succeed([*git, *arguments], cwd=copy, env=bare_environment(copy))
    return copy


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_demo_records(tmp_path, repository, source):
    require_ebpf()
    if source == "wheel":
        succeed([*UV, "build", "-p", sys.executable, "-o", tmp_path / "dist", repository], timeout=SLOW)
        (package,) = (tmp_path / "dist").glob("*.whl")
    else:
        package = f"git+{repository.as_uri()}"
    venv = tmp_path / "venv"
    succeed([*UV, "venv", "-p", sys.executable, venv])
    succeed([*UV, "pip", "install", "-p", venv, package], timeout=SLOW)

    environment = bare_environment(tmp_path, TMPDIR=tmp_path, PATH=venv / "bin")
    demo = succeed(["witty-insight", "demo"], cwd=tmp_path, env=environment)
    assert_demo_story(suggested_export(demo.stderr, cwd=tmp_path, env=environment))
