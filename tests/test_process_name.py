import json
import subprocess
import sys

import pytest

_RENAMED = """
import json, sys
from pathlib import Path
from witty_insight.process_name import set_process_name
read = lambda name: Path("/proc/self", name).read_text()
before = read("environ"), len(read("cmdline"))
set_process_name(sys.argv[1] * int(sys.argv[2]))
print(json.dumps([read("comm"), read("cmdline"), sys.argv[1], before == (read("environ"), len(read("cmdline")))]))
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux processes are renamed")


def renamed(name, times=1):
    return json.loads(subprocess.check_output([sys.executable, "-c", _RENAMED, name, str(times)]))


def test_the_name_replaces_the_whole_command_line():
    comm, command_line, argument, rest_is_unchanged = renamed("witty-insight run")
    assert (comm, command_line.rstrip("\0")) == ("witty-insight\n", "witty-insight run")
    assert argument == "witty-insight run" and rest_is_unchanged


def test_a_long_name_is_cut_and_spares_the_environment():
    comm, command_line, _, rest_is_unchanged = renamed("x", times=10_000)
    assert (comm, command_line.lstrip("x")) == ("x" * 15 + "\n", "\0")
    assert rest_is_unchanged
