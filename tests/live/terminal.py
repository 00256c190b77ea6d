"""A user at a terminal: a shell in tmux, with `init` in its startup file and a /tmp of its own."""

import os
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.parts import require_programs
from tests.support.product import WITTY_INSIGHT

PROMPT = "ready>"


def make_tmp_private(folder):
    """For the thread of `in_private_network`. The daemons' sockets are in /tmp, whatever TMPDIR says.

    The test's folder, the checkout and Python stay where they were, even if that is under /tmp.
    """
    needed = (folder, Path(__file__).parents[2], sys.prefix, sys.base_prefix)
    kept = {
        place: os.open(place, os.O_PATH) for place in needed if Path(place).resolve().is_relative_to("/tmp")
    }
    subprocess.run(["mount", "-t", "tmpfs", "none", "/tmp"], check=True)
    for place, number in kept.items():
        Path(place).mkdir(parents=True, exist_ok=True)
        binding = ["mount", "--no-canonicalize", "--bind", f"/proc/self/fd/{number}", place]
        subprocess.run(binding, check=True, pass_fds=[number])
        os.close(number)


def processes_of(home):
    """Those that a test started with this HOME, daemons too. The loader and the proxy inherit it as well."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get("HOME") == str(home):
                found.append(process)
    return found


def recorders_of(home):
    found = []
    for process in processes_of(home):
        with suppress(psutil.Error):
            found += [process] * process.name().startswith("witty-")
    return found


def end_all(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


class Terminal:
    def __init__(self, socket, environment):
        self._tmux, self._environment = ["tmux", "-u", "-f", os.devnull, "-S", str(socket)], environment

    def tmux(self, *words):
        return subprocess.run(
            [*self._tmux, *map(str, words)], env=self._environment, check=True, capture_output=True, text=True
        ).stdout

    def screen(self):
        return self.tmux("capture-pane", "-p", "-J")

    def wait_until(self, condition, patience=60):
        deadline = time.monotonic() + patience
        while not condition(screen := self.screen()):
            assert time.monotonic() < deadline, screen
            time.sleep(0.05)
        return screen

    def wait_for(self, text):
        return self.wait_until(lambda screen: text in screen)

    def wait_for_prompt(self):
        return self.wait_until(lambda screen: screen.rstrip().endswith(PROMPT))

    def press(self, *keys):
        for key in keys:
            self.tmux("send-keys", key)
            time.sleep(0.2)  # Keys that come together are taken for pasted text, or for Alt and a key.

    def enter(self, text):
        before = self.screen().count(text)
        self.tmux("send-keys", "-l", text)
        self.wait_until(lambda screen: screen.count(text) > before)
        time.sleep(0.2)
        self.press("Enter")


def shell_with_init(name, home, before="", witty=WITTY_INSIGHT):
    """Writes a startup file as the docs say, after the user's own lines. Returns the command of that shell."""
    require_programs(name)
    init = shlex.join([*map(str, witty), "init", name])
    file, text = {
        "bash": (".bashrc", f'PS1="{PROMPT} "\n{before}\neval "$({init})"'),
        "zsh": (".zshrc", f'PS1="{PROMPT} "\n{before}\neval "$({init})"'),
        "fish": (
            ".config/fish/config.fish",
            f"set fish_greeting\nset fish_autosuggestion_enabled 0\n"
            f"function fish_prompt; echo '{PROMPT} '; end\n{before}\n{init} | source",
        ),
    }[name]
    (home / file).parent.mkdir(parents=True, exist_ok=True)
    (home / file).write_text(text + "\n")
    # Otherwise fish reads all manual pages at its first start.
    (home / ".local/share/fish/generated_completions").mkdir(parents=True, exist_ok=True)
    return [name, "-i"]


@contextmanager
def terminal(shell, environment, folder):
    """Afterwards, all that has the environment's HOME is ended."""
    require_programs("tmux", shell[0])
    home = Path(environment["HOME"])
    opened = Terminal(home / "tmux", environment)
    try:
        opened.tmux(
            "new-session", "-d", "-x", 200, "-y", 60, "-c", folder, f"exec {shlex.join(map(str, shell))}"
        )
        opened.wait_for_prompt()
        yield opened
    finally:
        end_all(processes_of(home))
