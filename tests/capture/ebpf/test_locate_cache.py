import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.parts import require, require_root
from witty_insight.capture.ebpf.elf import Elf
from witty_insight.capture.ebpf.locate_cache import locate_cached

PLANTED = ["planted"]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def library(tmp_path, folder, request):
    """One whose entry has been marked, so that an answer shows whether it came from the cache."""
    require(shutil.which("cc"), "a C compiler")
    path, build_id = tmp_path / "library.so", getattr(request, "param", "sha1")
    source = Path(__file__).with_name("nested.c")
    subprocess.run(["cc", "-shared", "-fPIC", f"-Wl,--build-id={build_id}", source, "-o", path], check=True)
    os.truncate(path, 5 << 20)
    assert located(path, folder).sites
    (entry,) = folder.iterdir()
    sites, _, witness = json.loads(entry.read_text())
    entry.write_text(json.dumps([sites, PLANTED, witness]))
    return path


def located(path, folder):
    return locate_cached(Elf(path.read_bytes()), path.stat(), folder)


def test_a_copy_of_a_build_is_not_searched_again(library, folder, tmp_path):
    copy = Path(shutil.copy(library, tmp_path / "copy"))
    assert located(copy, folder) == (located(library, None).sites, PLANTED)


@pytest.mark.parametrize("library", ["none"], indirect=True)
def test_a_file_with_no_build_id_is_known_by_its_inode(library, folder, tmp_path):
    assert located(library, folder).failures == PLANTED
    assert not located(Path(shutil.copy(library, tmp_path / "copy")), folder).failures


def test_a_folder_that_others_can_write_is_not_believed(library, folder):
    folder.chmod(0o777)
    assert located(library, folder) == located(library, None)


@pytest.mark.parametrize("given_away", ["library", "folder"])
def test_what_is_another_users_is_kept_apart(library, folder, given_away):
    require_root("to give a file away", "CHOWN", "DAC_OVERRIDE")
    os.chown({"library": library, "folder": folder}[given_away], 65534, 65534)
    assert located(library, folder) == located(library, None)


def test_code_that_changed_under_its_build_id_is_searched_again(library, folder):
    data = bytearray(library.read_bytes())
    data[located(library, folder).sites[0].offset] ^= 1
    library.write_bytes(data)
    assert not located(library, folder).failures


@pytest.mark.parametrize("text", ["", "[1, 2, 3]", "{}"])
def test_a_damaged_entry_is_ignored(library, folder, text):
    next(folder.iterdir()).write_text(text)
    assert located(library, folder) == located(library, None)
