"""Usage: python -m benchmarks [NAME...]. The exit status is 1 if one misses or fails."""

import compileall
import sys
import tempfile
import traceback
from pathlib import Path

import pidbox_probe

from . import files, live, month, served_fleet, served_month, window
from .measure import Bench

BENCHMARKS = {
    one.__name__: one
    for one in (
        live.ping,
        live.listen,
        live.heartbeats,
        live.million,
        live.broker,
        files.decode,
        files.decode_quiet,
        files.report,
        files.report_growth,
        files.churn,
        month.month,
        window.window,
        served_month.serve_month,
        served_fleet.serve_fleet,
    )
}


def passes(name):
    """Each has its own folder and brokers, so one that fails leaves nothing to slow the next."""
    print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
    try:
        with tempfile.TemporaryDirectory() as folder, Bench(Path(folder)) as bench:
            BENCHMARKS[name](bench)
    except Exception:
        traceback.print_exc()
        return False
    return not bench.has_missed


def main(names):
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"no benchmark {', '.join(unknown)}. There are: {', '.join(BENCHMARKS)}")
    # As an installation would have it.
    compileall.compile_dir(Path(pidbox_probe.__file__).parent, quiet=1)
    if failed := [name for name in names or BENCHMARKS if not passes(name)]:
        sys.exit(f"\nMissed a target, or failed: {', '.join(failed)}")


main(sys.argv[1:])
