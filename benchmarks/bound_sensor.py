"""A small target on a large sensor: time and memory, whole and with --region. Simulated data.

python benchmarks/bound_sensor.py [--side 2048] [--frames 200]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from common import print_table, run_command, timed

import scatterscope
from scatterscope.frames.stack import FrameStack
from scatterscope.simulate.situations import gaussian_spot, true_bound


def rate(x, y):
    return 10 + 3000 * gaussian_spot(64, x, y, 1.5)


def record(path, side, count):
    """Photon counts on an offset, with hot pixels all over and the target off the centre."""
    rng, corner = np.random.default_rng(0), np.s_[side // 3 : side // 3 + 64, 200:264]
    noise = rng.poisson(10, 3 * side * side).astype(np.uint16)
    offset = np.where(rng.random((side, side)) < 1e-4, 600, 100).astype(np.uint16)
    with path.open("wb") as file:
        header = {"descr": "<u2", "fortran_order": False, "shape": (count, side, side)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in rng.integers(2 * side * side, size=count):
            frame = noise[start : start + side * side].reshape(side, side).copy()
            frame[corner] = rng.poisson(rate(0, 0))
            file.write((frame + offset).tobytes())
    return f"200,{side // 3},64,64"


def without_reading(path, **options):
    """The seconds of a call, and those that it spends fetching frames from the file."""
    fetch, spent = FrameStack.stored, []

    def counted(*arguments, **keywords):
        start = time.perf_counter()
        frames = fetch(*arguments, **keywords)
        spent.append(time.perf_counter() - start)
        return frames

    FrameStack.stored = counted
    try:
        return timed(lambda: scatterscope.estimate_bound(path, **options))[1], sum(spent)
    finally:
        FrameStack.stored = fetch


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=2048)
    parser.add_argument("--frames", type=int, default=200)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path, rows = Path(folder, "frames.npy"), []
        region = record(path, arguments.side, arguments.frames)
        scatterscope.estimate_bound(path, region=region, slice="0:20")
        for name, options in (("whole sensor", {}), ("--region", {"region": region})):
            words = [word for key, value in options.items() for word in (f"--{key}", value)]
            output, seconds, memory = run_command("bound", path, *words, "--json")
            call, reading = without_reading(path, **options)
            ratio = json.loads(output)["crb"][0] / true_bound(rate, [0, 0])[0]
            figures = {"command s": seconds, "GB": memory, "call s": call, "reading s": reading}
            rows.append({"input": name, "bound/truth": ratio, **figures})
        print_table(rows)
