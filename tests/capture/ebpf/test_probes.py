import shutil
import sys
from pathlib import Path

from tests.support.ebpf import require_ebpf
from tests.support.parts import require
from tests.support.product import succeed

# In a process of its own, with whose end the programs go. Their scope stays empty.
SCRIPT = """
import _ctypes, os, sys, time
from witty_insight.capture.ebpf.loader import load
from witty_insight.capture.ebpf.mappings import MappedFiles
from witty_insight.capture.ebpf.probes import Probes
from witty_insight.capture.ebpf.searches import Searches

def links_after_release():
    probes.release_idle(can_wait=False), time.sleep(0.5), probes.release_idle(can_wait=False)
    while probes.detach_one():
        pass
    return len(os.listdir("/proc/self/fd")) - before

probes = Probes(load(), print, MappedFiles(lambda: [os.getpid()]), Searches())
before = len(os.listdir("/proc/self/fd"))
probes.inspect(sys.argv[1])
print(links_after_release() > 0)
library = _ctypes.dlopen(sys.argv[1])
os.unlink(sys.argv[1])
print(links_after_release() > 0)
_ctypes.dlclose(library)
print(links_after_release() > 0)
"""


def test_where_no_handshake_can_wait_probes_stay_until_their_file_is_deleted_and_unmapped(tmp_path):
    require_ebpf()
    require(shutil.which("cc"), "a C compiler")
    library = tmp_path / "libnested.so"
    succeed(["cc", "-shared", "-fPIC", Path(__file__).with_name("nested.c"), "-o", library])
    assert succeed([sys.executable, "-c", SCRIPT, library]).stdout.split() == ["True", "True", "False"]


IN_PARTS = """
import ctypes, os, sys
from witty_insight.capture.ebpf.loader import load

def held(field):
    infos = (open(f"/proc/self/fdinfo/{fd}").read() for fd in range(3, 200) if os.path.exists(f"/proc/self/fd/{fd}"))
    return len({line for info in infos if "link_id" not in info for line in info.splitlines() if field in line})

bpf = load(tuple(sys.argv[2:]))
print(held("prog_id"))
for program in ("go_write", "rustls_seal", "go_close"):
    bpf.attach_uprobe(program, sys.argv[1], 0, on_return=False)
print(held("prog_id"), held("map_id"))
"""


def test_programs_that_are_loaded_on_demand_are_the_same_and_share_the_maps(tmp_path):
    require_ebpf()
    never_run = shutil.copy("/bin/true", tmp_path)
    (at_once, *whole), (at_first, *in_the_end) = (
        [int(count) for count in succeed([sys.executable, "-c", IN_PARTS, never_run, *later]).stdout.split()]
        for later in ([], ["go_", "rustls_"])
    )
    assert at_first < at_once
    assert in_the_end == whole
