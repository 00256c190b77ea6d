"""Writes in bulk, and reads the result of each item."""

import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from witty_insight.fleet import address
from witty_insight.fleet.cluster import RAISE_LIMIT, Cluster, RequestTooLarge, Unavailable
from witty_insight.fleet.mappings import Name

_REQUEST_BYTES = 5 << 20
_REQUEST_ITEMS = 2000
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 30

# A document that a pipeline refuses gets a 500 too, so there the name decides.
_PASSING = re.compile("cluster_block|^node_|connect|transport|timeout|already_closed")

Result = TypeVar("Result")


class BulkAction(NamedTuple):
    name: Name
    session: str
    key: str
    source: bytes | None
    """None deletes."""


class Patience:
    """Tries again, with pauses that grow and differ from host to host, until nothing has worked for a while."""

    def __init__(self, seconds: float, tell: Callable[[str], None]) -> None:
        self._seconds, self._tell = seconds, tell

    def __call__(self, attempt: Callable[[], Result]) -> Result:
        deadline, pause = time.monotonic() + self._seconds, _FIRST_PAUSE_SECONDS
        while True:
            try:
                return attempt()
            except Unavailable as error:
                if time.monotonic() > deadline:
                    raise
                if pause == _FIRST_PAUSE_SECONDS:
                    self._tell(f"{error}; trying again")
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def send(cluster: Cluster, actions: Sequence[BulkAction], patiently: Patience) -> dict[BulkAction, str]:
    """Returns those that were rejected, with the causes. All others were acknowledged."""
    rejected: dict[BulkAction, str] = {}
    for batch in _batches(actions):
        _send_batch(cluster, batch, patiently, rejected)
    return rejected


def _send_batch(
    cluster: Cluster, batch: list[BulkAction], patiently: Patience, rejected: dict[BulkAction, str]
) -> None:
    try:
        patiently(lambda: _attempt(cluster, batch, rejected))
    except RequestTooLarge:
        if half := len(batch) // 2:
            _send_batch(cluster, batch[:half], patiently, rejected)
            _send_batch(cluster, batch[half:], patiently, rejected)
        else:
            size = len(batch[0].source or b"")
            rejected[batch[0]] = f"413: at {size:,} bytes it is too large even alone; {RAISE_LIMIT}"


def _attempt(cluster: Cluster, waiting: list[BulkAction], rejected: dict[BulkAction, str]) -> None:
    """Leaves in `waiting` those that are to be tried again."""
    lines = []
    for name, session, key, source in waiting:
        target = {"_index": cluster.alias(name), "_id": f"{session}:{key}", "routing": session}
        lines += (
            [msgspec.json.encode({"index": target}), source]
            if source
            else [msgspec.json.encode({"delete": target})]
        )
    # Without the alias, a write to a deleted index would make one with no mapping.
    path = "/_bulk?require_alias=true&timeout=30s&filter_path=items.*.status,items.*.error"
    answer = cluster.request("POST", path, b"\n".join([*lines, b""]))
    if len(answer.get("items", ())) != len(waiting):
        raise cluster.partial()
    again, cause = [], ""
    for action, item in zip(waiting, answer["items"], strict=True):
        (result,) = item.values()
        if "error" not in result:
            continue
        status, kind = result["status"], result["error"].get("type")
        if status in (429, 502, 503, 504) or _PASSING.search(str(kind)):
            again.append(action)
            cause = f"{status}, {kind}"
        elif status == 403:
            raise address.refused(cluster.address)
        else:
            rejected[action] = f"{kind}: {str(result['error'].get('reason'))[:200]}"
    waiting[:] = again
    if again:
        raise Unavailable(f"the cluster at {cluster.address} cannot take documents now ({cause})")


def _batches(actions: Sequence[BulkAction]) -> Iterator[list[BulkAction]]:
    batch: list[BulkAction] = []
    size = 0
    for action in actions:
        batch.append(action)
        size += len(action.source or b"")
        if size >= _REQUEST_BYTES or len(batch) == _REQUEST_ITEMS or action is actions[-1]:
            yield batch
            batch, size = [], 0
