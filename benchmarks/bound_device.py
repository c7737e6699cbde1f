"""The share of the bound's computing that is done on its device, and its time on a GPU.

    export OMP_NUM_THREADS=1 MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000
    python benchmarks/bound_device.py FRAMES.npy share

    python benchmarks/bound_device.py FRAMES.npy gpu    # without those variables

`share` needs no GPU. It runs the analysis on the stand-in device of the tests, and sets the CPU
time that stays on the host against that of the whole analysis on the CPU. Reading is in neither.
The MALLOC variables keep the freeing of the stand-in's memory from counting as the host's work.
"""

import argparse
import sys
import time
from pathlib import Path
from unittest import mock

from common import print_table, timed

import scatterscope
from scatterscope.frames.prepared import PreparedFrames


def computing(path, device):
    """The CPU time of the analysis, less that of reading and preparing the frames."""
    reading = []

    def clocked(method):
        plain = getattr(PreparedFrames, method)

        def call(*arguments, **keywords):
            start = time.process_time()
            result = plain(*arguments, **keywords)
            reading.append(time.process_time() - start)
            return result

        return mock.patch.object(PreparedFrames, method, call)

    with clocked("read"), clocked("unchecked"):
        start, _ = time.process_time(), scatterscope.estimate_bound(path, device=device)
        return time.process_time() - start - sum(reading)


def share(path):
    sys.path.append(str(Path(__file__).parents[1] / "tests/on_device"))
    from stand_in import stand_in, usage

    with stand_in() as device:
        scatterscope.estimate_bound(path, device=device, slice="0:2000")  # It loads the code.
    whole = computing(path, "cpu")
    with stand_in() as device:
        host = computing(path, device) - usage.pop("seconds")
    print_table([{"CPU s": whole, "left on the host": host, "share": 1 - host / whole, **usage}])


def gpu(path):
    rows = []
    for device in ("cuda", "cuda", "cpu"):  # The first call also starts CUDA.
        result, seconds = timed(lambda d=device: scatterscope.estimate_bound(path, device=d))
        rows.append({"device": device, "seconds": seconds, "crb": result.crb})
    print_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path)
    parser.add_argument("step", choices=("share", "gpu"))
    arguments = parser.parse_args()
    {"share": share, "gpu": gpu}[arguments.step](arguments.frames)
