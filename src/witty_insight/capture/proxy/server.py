"""The proxy's own process. The command's network depends on it, so it stays, however the recorder ends,
for as long as any process has its address.
"""

import asyncio
import os
import resource
import shutil
import signal
import socket
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from witty_insight.capture.proxy.authority import Authority
from witty_insight.capture.proxy.dispatcher import Dispatcher
from witty_insight.capture.proxy.heirs import Heirs
from witty_insight.capture.proxy.peers import Peers
from witty_insight.capture.proxy.standing_in import StandingIn
from witty_insight.capture.proxy.tap import Tap
from witty_insight.capture.proxy.trust import Trust
from witty_insight.capture.proxy.upstream import Routes
from witty_insight.process_name import set_process_name

_POLL_SECONDS = 0.5
# The command's end also ends its connections, and the loop needs a few turns to see that.
_HANG_UP_SECONDS = 0.005


async def _asks_for_mark(recorder: Connection) -> bool:
    """Waits for the recorder's next byte. Returns False if its line has ended instead."""
    loop, has_word = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(recorder.fileno(), has_word.set)
    await has_word.wait()
    loop.remove_reader(recorder.fileno())
    await asyncio.sleep(_HANG_UP_SECONDS)
    try:
        return bool(os.read(recorder.fileno(), 1))
    except OSError:
        return False


async def _serve(
    listener: socket.socket, recorder: Connection, dispatcher: Dispatcher, tap: Tap, heirs: Heirs
) -> None:
    loop = asyncio.get_running_loop()
    sender = threading.Thread(target=tap.send_until_ended)
    sender.start()
    clients: set[asyncio.Task[None]] = set()

    async def accept() -> None:
        while True:
            try:
                client, _ = await loop.sock_accept(listener)
            except OSError:  # Out of descriptors, say: the client waits in the backlog.
                await asyncio.sleep(0.1)
                continue
            clients.add(task := asyncio.create_task(dispatcher.serve(client)))
            task.add_done_callback(clients.discard)

    accepting = asyncio.create_task(accept())
    while await _asks_for_mark(recorder):
        tap.mark()
    tap.end()
    # One look can miss a daemon that forks and exits meanwhile.
    empty_looks = 0
    while empty_looks < 2:
        await asyncio.sleep(_POLL_SECONDS)
        empty_looks = 0 if await asyncio.to_thread(heirs.may_remain) or clients else empty_looks + 1
    accepting.cancel()
    await asyncio.to_thread(sender.join)


def main() -> None:
    """Its arguments are two file descriptors: the listening socket, and a connection to the recorder."""
    set_process_name("witty-proxy")
    # A signal to all processes also reaches the command, which may need its network to shut down.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    listener, recorder = socket.socket(fileno=int(sys.argv[1])), Connection(int(sys.argv[2]))
    listener.setblocking(False)
    # Each connection takes three descriptors.
    with suppress(ValueError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536) if hard > 0 else 10240, hard))
    folder, credentials, pid, stand_in, is_muted = recorder.recv()
    try:
        authority = stand_in and Authority()
        trust, heirs = Trust(os.environ, folder, authority), Heirs(pid, credentials.partition(":")[2])
        os.chdir("/")  # So that it keeps no disk mounted.
        recorder.send(trust.variables)
        tap = Tap(recorder, is_muted=is_muted, last_words=lambda: stand_in and stand_in.report())
        standing_in = stand_in and StandingIn(stand_in, authority, tap, trust, Routes())
        dispatcher = Dispatcher(tap, trust, Routes(), Peers(pid, heirs), credentials, standing_in)
        asyncio.run(_serve(listener, recorder, dispatcher, tap, heirs))
    finally:
        shutil.rmtree(folder, ignore_errors=True)
