"""Writes the rows of steps as they come, in the format that a file's name asks for."""

import json
from collections.abc import Callable, Iterator
from datetime import datetime
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import IO

import click

from witty_insight.atif.text import to_bytes
from witty_insight.cli.output import print_csv
from witty_insight.errors import WittyError
from witty_insight.model.json_text import Json
from witty_insight.query.step_rows import COLUMNS

_ROW_GROUP = 8192


def table_writer(path: Path | None) -> Callable[[Iterator[Json], IO[bytes]], None]:
    """Refuses before the file is opened, so that an old one is not emptied in vain."""
    writers = {".parquet": _parquet, ".csv": _csv, ".jsonl": _lines, ".ndjson": _lines}
    if not (writer := writers.get(path.suffix.lower() if path else ".jsonl")):
        raise click.UsageError(f"the name of a table must end in one of {', '.join(writers)}")
    if writer is _parquet and not find_spec("pyarrow"):
        raise WittyError("Parquet needs the [table] extra: in the clone, run pip install '.[table]'")
    return writer


def _lines(rows: Iterator[Json], file: IO[bytes]) -> None:
    file.writelines(to_bytes(row, indent=False) for row in rows)


def _csv(rows: Iterator[Json], file: IO[bytes]) -> None:
    def cell(value: object) -> object:
        # With its semicolons escaped, JSON needs no guard against formulas, which would change it.
        return json.dumps(value).replace(";", r"\u003b") if isinstance(value, list | dict) else value

    print_csv(list(COLUMNS), ([cell(row[name]) for name in COLUMNS] for row in rows), file)


def _parquet(rows: Iterator[Json], file: IO[bytes]) -> None:
    import pyarrow as arrow
    from pyarrow.parquet import ParquetWriter

    types = {
        "text": arrow.string(),
        "count": arrow.int64(),
        "amount": arrow.float64(),
        "time": arrow.timestamp("us", "UTC"),
        "names": arrow.list_(arrow.string()),
        "flag": arrow.bool_(),
        "object": arrow.json_(),
    }
    schema = arrow.schema({name: types[sort] for name, sort in COLUMNS.items()})
    with ParquetWriter(file, schema) as writer:
        while some := list(islice(rows, _ROW_GROUP)):
            for row in some:
                row.update(timestamp=datetime.fromisoformat(row["timestamp"]), tags=json.dumps(row["tags"]))
            writer.write_table(arrow.Table.from_pylist(some, schema))
