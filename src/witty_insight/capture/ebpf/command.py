"""Records one command and its descendants with eBPF."""

from witty_insight.capture.ebpf.command_files import command_files
from witty_insight.capture.ebpf.source import EbpfSource


class CommandSource(EbpfSource):
    """Use it in this order: create it, fork, call `attach` in the parent, and then let the child exec."""

    def attach(self, pid: int, command: str) -> None:
        self.start([f"--from-exec={pid}", *(f"--file={file}" for file in command_files(command))])
