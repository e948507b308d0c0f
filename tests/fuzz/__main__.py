"""Fuzzes each parser with atheris. Usage: python -m tests.fuzz SECONDS [TARGET...]

An input that fails is saved in tests/fuzz/found, where test_targets.py runs it from then on.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pidbox_probe"]):
    from .targets import SEEDS, TARGETS

FOUND = Path(__file__).with_name("found")


def fuzz(name, seconds, corpus):
    for number, seed in enumerate(SEEDS[name]()):
        Path(corpus, str(number)).write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", "-max_len=8192"]
    quiet = ["-verbosity=0", "-print_funcs=0", "-print_final_stats=1"]
    atheris.Setup(
        [name, corpus, f"-artifact_prefix={FOUND}/{name}-", *limits, *quiet], TARGETS[name]
    )
    atheris.Fuzz()


def main(seconds, *names):
    FOUND.mkdir(exist_ok=True)
    failed = []
    for name in names or TARGETS:
        print(f"fuzzing {name}", flush=True)
        # libFuzzer ends the process that it runs in.
        with tempfile.TemporaryDirectory() as corpus:
            if subprocess.call([sys.executable, "-m", __package__, "--one", name, seconds, corpus]):
                failed.append(name)
    return f"failed: {', '.join(failed)}" if failed else 0


sys.exit(fuzz(*sys.argv[2:]) if sys.argv[1] == "--one" else main(*sys.argv[1:]))
