"""Takes a store and a span of rows as its arguments, and writes their shard to stdout."""

import os
import sys
import threading
from pathlib import Path

from witty_insight.pipeline.deriving import Deriver
from witty_insight.pricing.prices import Prices
from witty_insight.store.facts import Facts
from witty_insight.store.shards import open_shard


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main(store: str, after: str, last: str) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    shard, prices = open_shard(Path(store), int(after), int(last)), Prices()
    Deriver(shard, Facts(shard), lambda: prices).catch_up()
    sys.stdout.buffer.write(shard.dump())
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
