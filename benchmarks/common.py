"""Timing and printing for the benchmark scripts."""

import os
import subprocess
import sys
import time

import pandas as pd


def timed(work):
    """Return (result, seconds) of `work()`."""
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def run_command(*arguments):
    """Run `scatterscope` in a new process. Return (standard output, seconds, peak resident GB)."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "scatterscope", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    return output, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def print_table(rows):
    """Print a list of dictionaries as a table."""
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format), flush=True)
