"""Moves into a store what a recorder that has ended had to keep aside. It is quick where there is nothing."""

from collections.abc import Callable
from pathlib import Path

from witty_insight.errors import WittyError
from witty_insight.paths import Place, asides_of
from witty_insight.render.terminal import counted, say


def store_what_waits(store: Place, should_stop: Callable[[], bool] = lambda: False) -> None:
    if not isinstance(store, Path):
        return
    for folder in asides_of(store):
        from witty_insight.recording.aside import take_over

        try:
            if calls := take_over(folder, store, should_stop):
                say(f"stored {counted(calls, 'call')} that an earlier recording had kept aside")
        except WittyError as error:
            say(f"what was kept aside in {folder} is not stored yet: {error}")
