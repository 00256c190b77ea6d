"""`usage`: tokens, cost and time, and where a session's tokens went."""

import click
from msgspec.structs import astuple, replace

from witty_insight.cli.common import db_option, store_place
from witty_insight.cli.filters import filter_options, say_none, say_unchecked
from witty_insight.cli.output import cost, json_option, number, print_csv, print_json, print_table, say_plan
from witty_insight.cli.values import Parsed
from witty_insight.insights.tokens import Breakdown, Share
from witty_insight.insights.usage import UsageRow, added, usage_row
from witty_insight.model.counts import DIMENSIONS, ByTag, Counts, Dimension, parse_dimension
from witty_insight.model.filters import Filters
from witty_insight.model.printable import shortened
from witty_insight.pricing.prices import entry_to_fill, users_file
from witty_insight.query import open_store
from witty_insight.render.figures import duration
from witty_insight.render.terminal import counted, say

_ENTRIES_OFFERED = 5
_LARGEST_PARTS = 10
_TABLE_SESSIONS = 50


@click.command("usage")
@click.argument("id", required=False)
@click.option(
    "--by",
    metavar="WHAT",
    type=Parsed(parse_dimension, DIMENSIONS),
    help=f"{', '.join(DIMENSIONS)} or tag:KEY. Default: model.",
)
@filter_options
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@db_option
def command(
    id: str | None,
    by: Dimension | ByTag | None,
    filters: Filters,
    as_json: bool,
    as_csv: bool,
    db: str | None,
) -> None:
    """Add up tokens, cost and time.

    With a session's ID and no --by, say where its prompt tokens went.
    """
    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    if id and not by and filters != Filters():
        raise click.UsageError("filters go with --by; without it, all of ID is shown")
    with open_store(store_place(db)) as store:
        if id and not by:
            _print_breakdown(store.tokens(id), as_json, as_csv)
            return
        by = by or "model"
        filters = replace(filters, session=id or filters.session)
        counts = store.counts(by, filters)
        is_priced = by == "tool" or not any(found.unpriced_calls for _, found in counts)
        models = [] if is_priced else counts if by == "model" else store.counts("model", filters)
        say_unchecked(store, filters)
        has_plan_calls = store.has_plan_calls(filters)
        if not counts:
            say_none(store, "no calls match")
    rows = [usage_row(key, found, estimated=by == "tool") for key, found in counts]
    if as_json:
        print_json(rows)
    elif as_csv:
        print_csv((str(by), *UsageRow.__struct_fields__[1:]), [astuple(row) for row in rows])
    elif rows:
        _print_usage(str(by), rows, added([found for _, found in counts]))
        say_plan(has_plan_calls)
        _offer_entries(models)


def _print_usage(by: str, rows: list[UsageRow], total: Counts) -> None:
    shown = rows[-_TABLE_SESSIONS:] if by == "session" else rows
    table = [_row(by, row) for row in ([*shown, usage_row("total", total)] if len(rows) > 1 else shown)]
    print_table(table, [by.upper()])
    if len(shown) < len(rows):
        say(f"the total is of {len(rows):,} sessions, of which these are the latest; --csv has them all")
    if by == "tool":
        say("a tool's tokens and cost are estimates: its results' share of every prompt that held them")
        return
    if total.uncounted_calls:
        say(f"{total.uncounted_calls:,} of the calls gave no final token counts, so the totals lack them")
    if total.unpriced_calls:
        say(f"{total.unpriced_calls:,} of the calls have no known price, or only a part of one")


def _offer_entries(models: list[tuple[str, Counts]]) -> None:
    """Rates are of no help to a model whose calls have no counts."""
    names = [
        name
        for name, sums in models
        if sums.cost_usd is None and sums.calls > sums.failed_calls + sums.uncounted_calls
    ]
    if names:
        say(f"to price them, add these lines to {users_file()}, with dollars for a million tokens:")
        for name in names[:_ENTRIES_OFFERED]:
            click.echo(f"\n{entry_to_fill(name)}", err=True)


def _row(by: str, row: UsageRow) -> dict[str, str]:
    def time(milliseconds: int | None) -> str:
        return "-" if milliseconds is None else duration(milliseconds)

    cells = {
        by.upper(): shortened(row.key, 48),
        "CALLS": number(row.calls),
        "FAILED": number(row.failed_calls),
        "IN": number(row.prompt_tokens, row.uncounted_calls),
        "CACHED": "-" if row.cache_hit_rate is None else f"{row.cache_hit_rate:.0%}",
        "OUT": number(row.completion_tokens, row.uncounted_calls),
        "COST": cost(row.cost_usd, row.unpriced_calls),
        "MEAN TIME": time(row.mean_duration_ms),
        "FIRST TOKEN": time(row.mean_time_to_first_token_ms),
    }
    left_out = ("CACHED", "OUT", "FIRST TOKEN") if by == "tool" else ()
    return {name: cell for name, cell in cells.items() if name not in left_out}


def _print_breakdown(tokens: Breakdown, as_json: bool, as_csv: bool) -> None:
    if as_json:
        print_json(tokens)
    elif as_csv:
        names = ["estimated_tokens" if name == "tokens" else name for name in Share.__struct_fields__]
        print_csv(names, [astuple(part) for part in tokens.parts])
    elif not tokens.prompt_tokens:
        say("the wire gave no prompt tokens for these calls")
    else:
        sent = f"{tokens.session_id} sent {tokens.prompt_tokens:,} prompt tokens"
        if tokens.uncounted_calls:
            sent += f", and more in {counted(tokens.uncounted_calls, 'call')} that gave no counts"
        click.echo(f"{sent}. The shares are estimates.\n")
        print_table(
            [
                {
                    "WHAT": name.replace("_", " "),
                    "TOKENS": number(count),
                    "SHARE": f"{count / tokens.prompt_tokens:.0%}",
                }
                for name, count in tokens.categories.items()
            ],
            ["WHAT"],
        )
        click.echo()
        print_table([_part_row(part) for part in tokens.parts[:_LARGEST_PARTS]], ["LARGEST PARTS"])


def _part_row(part: Share) -> dict[str, str]:
    return {
        "STEP": str(part.step_id),
        "SENT": f"{part.times_sent:,}×",
        "TOKENS": number(part.tokens),
        "COST": cost(part.cost_usd),
        "LARGEST PARTS": f"{part.category.replace('_', ' ')}: {part.label}",
    }
