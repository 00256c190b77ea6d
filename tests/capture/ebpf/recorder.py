"""`run` as far as stream events: recorder.py OUTPUT CMD... It reads nothing while OUTPUT.stall exists."""

import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from witty_insight.cli.run import with_ebpf
from witty_insight.model.exchange import Exit, Miss
from witty_insight.recording.child import end_like

output, *command = sys.argv[1:]
source, child = with_ebpf(None, command)
child.start()
with ThreadPoolExecutor(1) as supervisor:
    ending = supervisor.submit(child.supervise, source.includes)
    ending.add_done_callback(lambda _: source.stop())
    while Path(f"{output}.stall").exists():
        time.sleep(0.01)
    batches = list(source.batches(lambda: 1))
events = [event for batch in batches for event in batch.events]
facts = [fact for batch in batches for fact in batch.annotations]
misses, exits = ([fact for fact in facts if isinstance(fact, kind)] for kind in (Miss, Exit))
Path(output).write_bytes(pickle.dumps((events, source.warnings, misses, exits)))
end_like(ending.result())
