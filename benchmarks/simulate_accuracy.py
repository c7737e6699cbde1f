"""The benches against the papers' frame statistics and speckle sizes.

python benchmarks/simulate_accuracy.py [frames | speckle]
"""

import dataclasses
import sys

import numpy as np
import pandas as pd
from common import print_table

import scatterscope
from scatterscope.simulate import protocol
from scatterscope.simulate.diffuser import DiffuserBench
from scatterscope.simulate.medium import THICKNESSES
from scatterscope.simulate.objects import digits
from scatterscope.simulate.target import TargetBench


def frames():
    rows = []
    for thickness in THICKNESSES:
        bench = TargetBench(thickness)
        stack = bench.frames(2000, seed=1).astype(np.float32)
        mean = stack.mean(0)
        floor = np.median(mean[np.r_[:8, -8:0]])
        profile = mean[60:68].mean(0) - floor
        row = {
            "b": thickness,
            "peak": mean.max(),
            "floor": floor,
            "std/mean on target": (stack.std(0) / mean)[56:72, 56:72].mean(),
            "spot width": np.sum(profile > profile.max() / 2),
        }
        if thickness == 5:
            empty = scatterscope.measure_speckle(bench.frames(np.full((2000, 2), np.nan), seed=2))
            row |= {"grain": np.mean(empty.grain_size), "correlation": empty.correlation[1]}
        rows.append(row)
    print_table(rows)


def speckle():
    """Full illumination: a white object, wide enough to fill the iris from every pixel."""
    bench = DiffuserBench(object_width=2048.0, distance=12_000.0, pixel_size=1.25, pixels=256)
    planes = pd.DataFrame({"defocus": np.arange(-10, 11) * 60.0})
    shots = planes.assign(diffuser=1, displacement=0.0, object=0)
    stack = protocol.frames(bench, np.full((1, 28, 28), 255, np.uint8), shots)
    found = scatterscope.measure_speckle(stack, z_step=60, pixel_size=bench.pixel_size)
    lateral, axial = bench.speckle_size
    paper, split = protocol.PRESETS["paper"]
    shots = dataclasses.replace(split, diffusers=2).shots()[:10]
    camera = scatterscope.measure_speckle(protocol.frames(paper, digits(10)[0], shots), offset=100)
    filled = dataclasses.replace(bench, pixel_size=paper.pixel_size, pixels=128)
    white = protocol.frames(
        filled, np.full((10, 28, 28), 255, np.uint8), shots.assign(diffuser=range(1, 11))
    )
    order = scatterscope.measure_speckle(white, offset=100).gamma_order
    print_table(
        [
            {"size": "gamma order, iris filled", "simulated": order, "expected": 1.8},
            {"size": "lateral, µm", "simulated": np.mean(found.grain_size), "expected": lateral},
            {"size": "axial, µm", "simulated": found.axial_size, "expected": axial},
            {"size": "gamma order, digits", "simulated": camera.gamma_order, "expected": 1.8},
            {
                "size": "grain on digits, µm",
                "simulated": np.mean(camera.grain_size) * 5.04,
                "expected": 10.08,
            },
        ]
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["frames", "speckle"]:
        {"frames": frames, "speckle": speckle}[name]()
