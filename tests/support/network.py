"""A private network with nothing but loopback, in which the providers' host names lead to a test's server.

Namespaces belong to threads, so one thread of the test enters new ones, and whatever it starts is inside.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.support.parts import require, require_root

CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000
HOSTS = (
    "api.anthropic.com",
    "api.openai.com",
    "chatgpt.com",
    "dashscope.aliyuncs.com",
    "generativelanguage.googleapis.com",
)


def in_private_network(function):
    """Calls the function there. The servers and commands that it starts can reach only each other."""
    ip, mount = (shutil.which(name, path=f"{os.defpath}:/usr/sbin:/sbin") for name in ("ip", "mount"))
    require_root("to make a private network", "SYS_ADMIN", "NET_ADMIN")
    require(ip and mount, "the programs ip and mount")

    def inside(hosts):
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS | CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "unshare")
        subprocess.run([mount, "--make-rprivate", "/"], check=True)
        subprocess.run([mount, "--bind", hosts, "/etc/hosts"], check=True)
        subprocess.run([ip, "link", "set", "lo", "up"], check=True)
        return function()

    with tempfile.NamedTemporaryFile("w") as hosts, ThreadPoolExecutor(1) as thread:
        print("127.0.0.1 localhost", *HOSTS, file=hosts, flush=True)
        return thread.submit(inside, hosts.name).result()


def run_to_end(command, timeout, status=0, **options):
    """Runs a command that must end with a status, and then ends whatever is left of its process group."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        with subprocess.Popen(command, start_new_session=True, **streams, **options) as process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        stdout.seek(0)
        stderr.seek(0)
        done = subprocess.CompletedProcess(command, process.returncode, stdout.read(), stderr.read())
    assert done.returncode == status, (
        f"status {done.returncode} within {timeout} s\n{done.stdout}\n{done.stderr}"
    )
    return done
