"""Which TLS libraries a command has, and whether the probes can read them."""

import contextlib
from pathlib import Path

from witty_insight.capture.ebpf.command_files import command_files
from witty_insight.capture.ebpf.elf import Elf
from witty_insight.capture.ebpf.file_bytes import FileBytes
from witty_insight.capture.ebpf.locate import libraries_in
from witty_insight.errors import WittyError

_UNREADABLE = {
    "libjli.": "Java's TLS",
    "libssl3.": "NSS",
    "libmbedtls.": "mbedTLS",
    "libwolfssl.": "wolfSSL",
}
_SECONDS_FOR_A_FILE = 60
_REMEDY = "use `run --capture proxy`, or give it a local gateway's http:// URL"


def inventory(command: str) -> str:
    """Describes the command's TLS libraries. Raises WittyError if it has some, and none can be read."""
    files = command_files(command)
    if not files:
        raise WittyError(f"{command} or its interpreter was not found: check PATH, or give its full path")
    readable, unreadable = [], []
    for file in files:
        unreadable += [
            f"{name} in {file}" for start, name in _UNREADABLE.items() if file.name.startswith(start)
        ]
        for library, failure in _libraries(file).items():
            if failure:
                unreadable.append(f"{library} in {file} ({failure})")
            else:
                readable.append(f"{library} in {file}")
    if unreadable and not readable:
        raise WittyError(f"eBPF cannot read {', '.join(unreadable)}: {_REMEDY}")
    if not readable:
        return (
            f"{files[0]} has none that is known; the programs that it starts are probed as they run, "
            "and `run` names any TLS that it could not read"
        )
    return f"can read {', '.join(readable)}" + (f"; not {', '.join(unreadable)}" if unreadable else "")


def _libraries(file: Path) -> dict[str, str | None]:
    with contextlib.suppress(OSError, ValueError), file.open("rb", buffering=0) as opened:
        found = libraries_in(Elf(FileBytes(opened.fileno(), _SECONDS_FOR_A_FILE)))
        return {library: sites if isinstance(sites, str) else None for library, sites in found.items()}
    return {}
