import sys

from bench.tool_errors import commands, held_out, wrappings
from bench.tool_errors.measure import mistakes

SETS = {
    "worked on": (commands.WORKED_ON, wrappings.WORKED_ON),
    "held out": (held_out.COMMANDS, held_out.WRAPPINGS),
}

print("| set | the agent states the outcome | failures missed | false alarms |\n| --- | --- | --- | --- |")
for name, (lines, groups) in SETS.items():
    runs = commands.run_all(lines)
    for states, group in groups.items():
        found = mistakes(runs, group)
        print(
            f"| {name} | {states} | {len(found.missed)} of {found.failures} "
            f"| {len(found.false_alarms)} of {found.successes} |"
        )
        if "--mistakes" in sys.argv:
            print(*(f"  missed: {one}\n" for one in found.missed), sep="", end="")
            print(*(f"  false alarm: {one}\n" for one in found.false_alarms), sep="", end="")
