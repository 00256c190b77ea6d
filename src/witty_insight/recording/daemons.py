"""What `run` says of the daemons that make its command's calls."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from witty_insight.capture.agents import daemons_for
from witty_insight.recording.roll_call import who_records


class OutsideDaemon(NamedTuple):
    """One that the command would hand its work to, but did not start."""

    sentence: str
    is_in_our_store: bool


def outside_daemons(
    words: Sequence[str], is_ours: Callable[[int], bool], store: Path
) -> Iterator[OutsideDaemon]:
    for kind, pid in daemons_for(words):
        if is_ours(pid):
            continue
        its_store, is_sure = who_records([pid])
        is_in_our_store = its_store is not None and its_store.resolve() == store.resolve()
        if its_store:
            fate = f"the run that started it records them in {'this store' if is_in_our_store else its_store}"
        else:
            unless = "" if is_sure else ", unless a run that is now suspended started it"
            fate = f"it is not recorded{unless}; to record the next launch, run `{kind.stop_command}`"
        sentence = f"{kind.agent} may hand its calls to its daemon (pid {pid}), which ran already, and {fate}"
        yield OutsideDaemon(sentence, is_in_our_store)
