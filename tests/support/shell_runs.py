"""Records an agent that runs the commands which a test gives it."""

import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.product import WITTY_INSIGHT, bare_environment, succeed
from tests.support.scripted_model import Reply, ScriptedModel, ToolCall
from witty_insight.demo.loopback import serve_https

MAKEFILE = """
objects := $(patsubst %.c,out/%.o,$(wildcard *.c))
shop: $(objects)
\tar rcs libshop.a $(objects) && $(CC) -o shop.new $(objects) && mv shop.new shop && ln -s shop latest && rm -r out
out/%.o: %.c
\tmkdir -p out && $(CC) -O2 -MD -c $< -o $@ && echo $@ >> build.log
"""


@contextmanager
def shell_agent(folder, *commands):
    """Gives the command line of an agent that runs each of these in a tool call, named call_0 and so on."""
    calls = [ToolCall(f"call_{at}", "shell", {"command": text}) for at, text in enumerate(commands)]
    with serve_https(ScriptedModel([*(Reply("", [call]) for call in calls), Reply("Done.")])) as endpoint:
        (folder / "authority.pem").write_bytes(endpoint.authority_file.read_bytes())
        yield [sys.executable, "-IS", str(Path(__file__).with_name("shell_agent.py")), endpoint.url]


def surroundings(folder):
    """The options for a process that works in folder/work, with a home and a temporary folder beside that."""
    for name in ("home", "work", "tmp"):
        (folder / name).mkdir(exist_ok=True)
    return {
        "cwd": folder / "work",
        "env": bare_environment(
            folder / "home", TMPDIR=folder / "tmp", SSL_CERT_FILE=folder / "authority.pem"
        ),
    }


def record_commands(folder, *commands, options=("--capture=ebpf",), runner=succeed):
    with shell_agent(folder, *commands) as agent:
        command = [*WITTY_INSIGHT, "run", "--db", str(folder / "store.db"), *options, "--", *agent]
        return runner(command, **surroundings(folder))


def write_project(folder, files):
    """A C project for `make`, whose build creates, appends, renames, links and deletes."""
    folder.mkdir(exist_ok=True)
    (folder / "Makefile").write_text(MAKEFILE)
    (folder / "main.c").write_text("int main(void) { return 0; }")
    for number in range(files):
        source = (
            f'#include <stdio.h>\n#include <stdlib.h>\nint tea{number}(void) {{ return puts("{number}"); }}'
        )
        (folder / f"tea{number}.c").write_text(source)
