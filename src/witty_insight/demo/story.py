"""What the demo is about: the agent's files, the user's queries, and the model's lines."""

from dataclasses import dataclass

_PRICES = {"longjing 龙井": 12, "oolong": 9, "pu-erh": 15}
_SALES = [
    (day, hour, tea, 1 + (number + hour * price) % (19 - price))
    for number, day in enumerate(("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"))
    for hour in range(9, 19)
    for tea, price in _PRICES.items()
]
_REFUNDED = {"oolong": 14}
_CUPS = {
    tea: sum(cups for *_, sold, cups in _SALES if sold == tea) - _REFUNDED.get(tea, 0) for tea in _PRICES
}
_BEST = max(_PRICES, key=lambda tea: _CUPS[tea] * _PRICES[tea])

FILES = {
    "prices.csv": "tea,price\n" + "".join(f"{tea},{price}\n" for tea, price in _PRICES.items()),
    "refunds.csv": "day,tea,cups,reason\nWed,oolong,9,the kettle broke\nSat,oolong,5,served cold\n",
    "sales.csv": "day,hour,tea,cups\n" + "".join(",".join(map(str, sale)) + "\n" for sale in _SALES),
}

QUERIES = ("Which tea earned the most this week?", "Write that up in report.md.")

TABLE = "| tea | cups | earned |\n| --- | ---: | ---: |\n" + "".join(
    f"| {tea} | {cups} | {cups * _PRICES[tea]:,} |\n" for tea, cups in _CUPS.items()
)
TASK = "Count the refunded cups of each tea in refunds.csv."


@dataclass(frozen=True)
class ScriptedTurn:
    text: str
    reasoning: str = ""
    tool_calls: tuple[tuple[str, dict[str, str]], ...] = ()


TURNS = (
    ScriptedTurn(
        "Reading the sales and the prices.",
        reasoning="Earnings need both the cups sold and the price of a cup.",
        tool_calls=(("read_file", {"path": "price.csv"}), ("read_file", {"path": "sales.csv"})),
    ),
    ScriptedTurn("I guessed that name wrongly.", tool_calls=(("list_files", {}),)),
    ScriptedTurn(
        "There are refunds too. A helper can count those while I read the prices.",
        tool_calls=(("read_file", {"path": "prices.csv"}), ("delegate", {"task": TASK})),
    ),
    ScriptedTurn(
        f"**{_BEST}** earned the most, after refunds.\n\n{TABLE}",
        reasoning="Cups sold, less refunds, times the price.",
    ),
    ScriptedTurn(
        "Writing the report.",
        tool_calls=(("write_file", {"path": "report.md", "text": f"# This week\n\n{TABLE}"}),),
    ),
    ScriptedTurn("Done: `report.md` has the cups and earnings of each tea."),
)
SUBAGENT_TURNS = (
    ScriptedTurn("", tool_calls=(("read_file", {"path": "refunds.csv"}),)),
    ScriptedTurn("14 cups of oolong were refunded, and no other tea."),
)
