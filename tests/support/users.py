"""An ordinary user and a sudo rule, which exist only in the mount namespace of one command."""

import os
import shlex
import stat
import sys
from pathlib import Path

import witty_insight
from tests.support.parts import require_programs, require_root

NAME, UID = "tester", 54321
LOADER = Path(sys.prefix, "bin", "witty-insight-loader")


class User:
    def __init__(self, folder):
        """The folder must be one that anybody can reach."""
        require_root("to act as another user", "SYS_ADMIN", "CHOWN", "SETUID", "SETGID")
        require_programs("sudo", "setpriv", "unshare", "mount")
        self.folder, self.home = folder, folder / "home"
        self.home.mkdir()
        os.chown(self.home, UID, UID)
        for name, line in {
            "passwd": f"{NAME}:x:{UID}:{UID}::{self.home}:/bin/sh",
            "group": f"{NAME}:x:{UID}:",
        }.items():
            (folder / name).write_text(f"{Path('/etc', name).read_text()}{line}\n")
        (folder / "shadow").write_text(f"root:*:1::::::\n{NAME}:*:1::::::\n")
        self.allow()

    def allow(self, *commands):
        rules = [f"{NAME} ALL=(root) NOPASSWD: {command}\n" for command in commands]
        (self.folder / "sudoers").write_text("Defaults !fqdn, !syslog\n" + "".join(rules))
        (self.folder / "sudoers").chmod(0o440)

    def runs(self, *command, capabilities=""):
        """The command line that runs a command as this user, with a bare environment."""
        lines = [
            f"mount --bind {self.folder / name} /etc/{name}"
            for name in ("passwd", "group", "shadow", "sudoers")
        ]
        lines += [*self._open_the_way(), f"cd {self.home}", 'exec "$@"']
        given = [f"--inh-caps={capabilities}", f"--ambient-caps={capabilities}"] if capabilities else []
        return [
            *("unshare", "--mount", "--propagation=private", "sh", "-ec", "\n".join(lines), "sh"),
            *("setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups", *given),
            *("env", "-i", f"HOME={self.home}", f"PATH={os.defpath}", f"TMPDIR={self.home}"),
            *map(str, command),
        ]

    def _open_the_way(self):
        """Python or the project may lie in a closed folder, such as root's home. That is covered with an open one."""
        needed = {
            Path(path).resolve()
            for path in (sys.base_prefix, sys.prefix, Path(witty_insight.__file__).parents[2])
        }
        needed = sorted(path for path in needed if not needed.intersection(path.parents))
        closed = {}
        for path in needed:
            if shut := [up for up in path.parents if not up.stat().st_mode & stat.S_IXOTH]:
                closed.setdefault(shut[-1], []).append(path)
        for number, (folder, paths) in enumerate(closed.items()):
            cover = self.folder / f"cover-{number}"
            for path in paths:
                (inside := cover / path.relative_to(folder)).mkdir(parents=True, exist_ok=True)
                yield shlex.join(["mount", "--bind", str(path), str(inside)])
            yield shlex.join(["mount", "--rbind", str(cover), str(folder)])
