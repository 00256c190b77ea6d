"""What keeping the contents of files costs in a large repository, and how fast `diff` and `blame` are."""

import sys
from functools import partial

from bench.pairs import Cost, check, compared, interleave, measure, row, verdict
from tests.live.effects_task import asked
from tests.support.product import WITTY_INSIGHT
from tests.workspace.shop import Shop

FILL = """import os, random, sys
for n in range(int(sys.argv[1])):
    os.makedirs(f'src/{n // 2000}/{n // 20}', exist_ok=True)
    open(f'src/{n // 2000}/{n // 20}/{n}.py', 'w').write(f'number = {n % 1000}')
chance = random.Random(0)
open('big.txt', 'w').writelines(chance.randbytes(24).hex() + os.linesep for _ in range(2090))"""
# It prints the agent's start and end, and then the peak memory of the recorder and of its file reader.
MEASURING = """date +%s.%N; "$@"; date +%s.%N
for pid in $PPID $(cat /proc/$PPID/task/*/children); do
    if grep -qx witty-insight /proc/$pid/comm; then awk '/VmHWM/ {print $2}' /proc/$pid/status; fi
done"""


def files(folder, count, scaled):
    shop, size, edits = Shop(folder), scaled(100_000), scaled(200)
    shop.commit(f'{sys.executable} -IS -c "{FILL}" {size}')

    def record(store, steps, pause, *options):
        commands = [f"sed -i '{step * 10 + 1}s/^/edit /' big.txt" for step in range(steps)]
        options = "--db", folder / store, *options
        under = "sh", "-c", MEASURING, "sh"
        printed = shop.record(commands, pause=pause, options=options, under=under, is_watched=False).stdout
        shop.sh("git checkout -q big.txt" * (store != "edits.db"))
        start, end, *peaks = map(float, printed.split())
        return Cost(end - start, 0, str(round(sum(peaks) / 1024)))

    for shop.capture in ("proxy", "ebpf"):
        run = partial(record, "store.db", 10, 1)
        pairs = interleave(partial(run, "--no-contents"), run, count)
        title = f"10 edits among {size:,} files, by {shop.capture}"
        compared(f"{title}, against `--no-contents`: the agent's wall", pairs, "wall", most=1.02)
        without, peak_mb = (max(int(cost.stdout) for cost in side) for side in zip(*pairs, strict=True))
        row(
            "The peaks of the recorder and its file reader, summed",
            f"{without} MB",
            f"{peak_mb} MB",
            "",
            verdict(peak_mb, most=150),
        )

    record("plain.db", edits, 0.05, "--no-contents")
    record("edits.db", edits, 0.05)
    check(asked(folder / "edits.db", "diff")["added"] == edits, "edits")
    added_mb = ((folder / "edits.db").stat().st_size - (folder / "plain.db").stat().st_size) / 1e6
    row(
        f"What {edits} edits of a 100 KB file add to the store",
        "",
        f"{added_mb:.2f} MB",
        "",
        verdict(added_mb, most=1),
    )

    def command(*words):
        return lambda: measure(
            [*WITTY_INSIGHT, "--db", folder / "edits.db", *words], shop.options["env"], cwd=shop.work
        )

    for words in (["diff"], ["blame", "big.txt"]):
        pairs = interleave(command("list"), command(*words), count)
        compared(f"`{words[0]}` of those edits, against `list`", pairs, "wall", most=2)
