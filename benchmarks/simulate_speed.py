"""The simulators against torchoptics and plain NumPy, in CPU time. Needs the extra "peers".

python benchmarks/simulate_speed.py
"""

import dataclasses
import time

import numpy as np
import torch
import torchoptics
from common import print_table

from scatterscope.simulate import protocol
from scatterscope.simulate.objects import digits
from scatterscope.simulate.relay import Relay, centred, object_spectrum, plan
from scatterscope.simulate.target import TargetBench


def cpu_time(work):
    start = time.process_time()
    return work(), time.process_time() - start


class TorchopticsBench:
    """The diffuser bench on the grid of our intensity, in single precision and without padding.

    Its diffusers and its interpolation of the objects are prepared before the clock starts.
    """

    def __init__(self, bench, shots):
        torchoptics.set_default_dtype(torch.float32)
        self.bench, self.grids, self.screens = bench, {}, {}
        for displacement, group in shots.groupby("displacement"):
            grid = plan(bench, displacement, group["defocus"].unique())
            grid = dataclasses.replace(grid, field=grid.image, window=grid.image)
            f = np.fft.fftfreq(grid.image, grid.period / grid.image)
            waves = np.exp(2j * np.pi * np.outer(centred(grid.image, grid.period / grid.image), f))
            spread = torch.tensor((waves @ object_spectrum(bench, f)).real / grid.period).float()
            iris = torch.tensor(np.hypot(f[:, None], f) <= bench.cutoff)
            self.grids[displacement] = grid, spread, iris
            relay = Relay(bench, grid, torch.device("cpu"))
            for diffuser in group["diffuser"].unique():
                self.screens[displacement, diffuser] = relay.screen(diffuser)

    def frames(self, objects, shots):
        bench, generator = self.bench, torch.Generator()
        frames = np.empty((len(shots), bench.pixels, bench.pixels), np.uint16)
        method = {"propagation_method": "ASM_FRESNEL", "asm_pad": 0}
        for (displacement, diffuser, defocus), group in shots.groupby(
            ["displacement", "diffuser", "defocus"]
        ):
            grid, spread, iris = self.grids[displacement]
            shown = torch.tensor(objects[group["object"]]) / 255
            field = torchoptics.Field(
                (spread @ shown @ spread.T).to(torch.complex64),
                wavelength=bench.wavelength,
                spacing=grid.period / grid.image,
            )
            field = field.propagate_to_z(grid.distance, **method)
            field = field.modulate(self.screens[displacement, diffuser])
            field = field.propagate_to_z(defocus / bench.magnification**2, **method)
            image = torch.fft.ifft2(torch.fft.fft2(field.data) * iris)
            edge = (grid.image - bench.pixels * grid.per_pixel) // 2
            light = image[:, edge:-edge, edge:-edge].abs() ** 2 * bench.exposure(diffuser)
            light = torch.nn.functional.avg_pool2d(light, grid.per_pixel)
            frames[group.index] = bench.camera.expose(light, generator).numpy()
        return frames


def diffuser(preset, count):
    """`count` digits through two diffusers at the three training positions."""
    bench, plan_ = protocol.PRESETS[preset]
    shots = protocol.Protocol(count, 0, 0, 2, 0, plan_.train_positions).shots()
    objects, peer = digits(count)[0], TorchopticsBench(bench, shots)
    ours, our_time = cpu_time(lambda: protocol.frames(bench, objects, shots, device="cpu"))
    theirs, their_time = cpu_time(lambda: peer.frames(objects, shots))
    worst = min(np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(ours, theirs, strict=True))
    return row(f"diffuser, {preset}", "torchoptics", len(shots), our_time, their_time, worst)


def numpy_target(bench, count):
    """Target, halo, backscatter, flow, vibration and camera on the 128×128 grid, then bins."""
    random, (size, _) = np.random.default_rng(0), bench.shape
    f = np.fft.fftfreq(size).astype(np.float32)
    pupil = np.clip(1 - (f**2 + f[:, None] ** 2) * (bench.grain / 0.74) ** 2, 0, None)
    x = centred(size, 1).astype(np.float32)
    square = np.maximum(np.abs(x), np.abs(x[:, None])) < bench.width / bench.pitch / 2
    ballistic = 45 * np.fft.fft2(square.astype(np.float32))
    sources = 300 * np.sqrt(1 + 0.7 * np.exp(-(x**2 + x[:, None] ** 2) / 1500))
    frames, state = [], np.zeros((size, size), np.complex64)
    for _ in range(count):
        fresh = random.standard_normal((size, 2 * size), np.float32).view(np.complex64)
        state = 0.4 * state + 0.65 * fresh
        shift_x, shift_y = np.exp(-2j * np.pi * f * random.standard_normal((2, 1), np.float32) / 4)
        modes = ballistic * shift_x * shift_y[:, None] + np.fft.fft2(sources * state)
        light = np.abs(np.fft.ifft2(modes * pupil)) ** 2
        electrons = random.poisson(light * 0.5) + 1.2 * random.standard_normal(
            light.shape, np.float32
        )
        counts = np.clip(np.round(electrons / 0.5 + 100), 0, 65535)
        frames.append(counts.reshape(size // 4, 4, size // 4, 4).mean((1, 3)))
    return np.array(frames)


def target(count):
    bench = TargetBench(5)
    _, ours = cpu_time(lambda: bench.frames(count, bin=4, device="cpu"))
    _, theirs = cpu_time(lambda: numpy_target(bench, count))
    return row("target, binned 4×4", "NumPy", count, ours, theirs, np.nan)


def row(job, peer, frames, ours, theirs, correlation):
    return {
        "job": job,
        "frames": frames,
        "ms a frame": 1e3 * ours / frames,
        "peer": peer,
        "peer's ms": 1e3 * theirs / frames,
        "speed-up": theirs / ours,
        "lowest correlation": correlation,
    }


if __name__ == "__main__":
    print(f"threads: {torch.get_num_threads()}")
    print_table([target(4000), diffuser("reduced", 24), diffuser("paper", 4)])
