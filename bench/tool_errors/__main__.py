import sys

from bench.tool_errors import commands, held_out, wrappings
from bench.tool_errors.measure import mistakes

SETS = [
    (commands.run_all(commands.WORKED_ON), wrappings.WORKED_ON),
    (commands.run_all(held_out.COMMANDS), held_out.WRAPPINGS),
]

print("| the agent states the outcome | failures missed | false alarms |\n| --- | --- | --- |")
for states in wrappings.WORKED_ON:
    one, other = (mistakes(runs, groups[states]) for runs, groups in SETS)
    missed, false_alarms = one.missed + other.missed, one.false_alarms + other.false_alarms
    print(
        f"| {states} | {len(missed)} of {one.failures + other.failures} "
        f"| {len(false_alarms)} of {one.successes + other.successes} |"
    )
    if "--mistakes" in sys.argv:
        print(*(f"  missed: {mistake}\n" for mistake in missed), sep="", end="")
        print(*(f"  false alarm: {mistake}\n" for mistake in false_alarms), sep="", end="")
