"""Training frames in memory, each with the known position of its target."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from scatterscope.core.progress import track
from scatterscope.frames.binning import bin_frames
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.locate.maps import Resident, block_size, pooled, rolled

MIN_FRAMES, SMALLEST_SIDE = 100, 10
#: Of a longer recording, evenly spread stretches are kept.
MAX_BYTES = 2**30
#: Few frames are each binned at several phases, up to this many examples.
_WANTED = 30_000
_HELD_OUT_BLOCKS = 5
_MAX_HELD_OUT = 5_000


@dataclass(frozen=True, eq=False)
class Examples(Resident):
    """(example, channel, row, column) `maps`, and each target's (x, y) in the maps' pixels.

    `time` is the position of each example's frame in the recording, and never falls.
    """

    maps: torch.Tensor
    positions: torch.Tensor
    time: torch.Tensor

    def __len__(self) -> int:
        return len(self.maps)

    def __getitem__(self, chosen: torch.Tensor | slice) -> "Examples":
        return Examples(self.maps[chosen], self.positions[chosen], self.time[chosen])

    def recentre(self) -> None:
        """Roll the maps by whole pixels, until each target is within half a pixel of zero."""
        whole = self.positions.round()
        for block in whole.any(1).nonzero()[:, 0].split(block_size(256, whole)):
            if len(block):
                self.maps[block] = rolled(self.maps[block], -whole[block].long())
        self.positions.sub_(whole)

    @property
    def spacing(self) -> float:
        """The pitch of the lattice that the targets sit on: 1 at rest, and less between pixels."""
        for count in range(1, 9):
            if torch.exp(2j * math.pi * count * self.positions).mean(0).abs().max() > 0.4:
                return 1 / count
        return 0.0

    def split(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Indices to train on and to hold out: stretches of time, as neighbours may be alike."""
        _, frame = self.time.unique_consecutive(return_inverse=True)
        frames = int(frame[-1]) + 1
        share = min(0.2, _MAX_HELD_OUT / frames)
        within = (frame + 0.5) * _HELD_OUT_BLOCKS / frames % 1
        held = (within - 0.5).abs() < share / 2
        return (~held).nonzero()[:, 0], held.nonzero()[:, 0]


def spread_out(indices: torch.Tensor, most: int) -> torch.Tensor:
    """At most `most` of `indices`, evenly spaced."""
    count = min(len(indices), most)
    return indices[torch.arange(count) * len(indices) // count]


def stretches(frames: PreparedFrames, most: int = 10_000) -> tuple[np.ndarray, np.ndarray]:
    """A sample from all through a recording: the frames' places in it, and the frames."""
    count = min(len(frames), most, max(2 * MIN_FRAMES, 2**25 // math.prod(frames.shape[1:])))
    size = max(1, count // 100)
    starts = np.arange(count // size) * len(frames) // (count // size)
    sample = np.concatenate([frames.read(start, start + size) for start in starts.tolist()])
    return (starts[:, None] + np.arange(size)).ravel(), sample


def _displaced(frames: np.ndarray, x: int, y: int) -> np.ndarray:
    """Frames moved by whole pixels, with their edges mirrored."""
    if x == y == 0:
        return frames
    height, width = frames.shape[1:]
    margins = ((0, 0), (max(y, 0), max(-y, 0)), (max(x, 0), max(-x, 0)))
    top, left = max(-y, 0), max(-x, 0)
    return np.pad(frames, margins, "symmetric")[:, top : top + height, left : left + width]


def gather(
    frames: PreparedFrames,
    positions: np.ndarray | None,
    pool: int = 1,
    crop: tuple[slice, slice] = (slice(None), slice(None)),
    static: np.ndarray | None = None,
) -> Examples:
    """Read `frames` as examples. `positions` are unbinned pixels; None is a target at rest.

    The prepared frames, less any `static` map, are binned by a further `pool`, and `crop` of that
    is kept. Binning from another first pixel moves the target by an exact fraction of a bin, with
    no interpolation, so successive examples take the phases of the bins in turn.
    """
    cell = frames.bin * pool
    steps = np.unique(np.arange(4) * cell // 4) - cell // 2
    phases = np.array([(x, y) for y in steps for x in steps])
    shape = pooled(torch.zeros(1, *frames.shape[1:]), pool)[..., crop[0], crop[1]].shape[1:]
    room = max(MIN_FRAMES, MAX_BYTES // (4 * math.prod(shape)))
    copies = int(np.clip(min(_WANTED, room) // len(frames), 1, len(phases)))
    size = min(frames.chunk_frames(binned=False), max(1, room // 50))
    starts = np.arange(0, len(frames), size)
    if len(frames) > room:
        starts = starts[np.linspace(0, len(starts) - 1, room // size).astype(int)]
    time = (starts[:, None] + np.arange(size)).ravel()
    time = time[time < len(frames)].repeat(copies)
    # Shuffled, so that a phase is tied neither to a copy nor to a period in the recording.
    turns = np.tile(np.arange(len(phases)), (len(time) // len(phases) + 1, 1))
    phase = np.random.default_rng(0).permuted(turns, axis=1).ravel()[: len(time)]
    maps = torch.empty(len(time), *shape)
    for start in track(starts.tolist(), "Reading frames", len(starts)):
        chunk = frames.read(start, start + size, binned=False)
        if static is not None:
            spread = static.repeat(frames.bin, 0).repeat(frames.bin, 1)
            chunk[:, : spread.shape[0], : spread.shape[1]] -= spread
        rows = np.arange(*np.searchsorted(time, [start, start + size]))
        for number, (x, y) in enumerate(phases):
            if len(chosen := rows[phase[rows] == number]):
                binned = bin_frames(_displaced(chunk[time[chosen] - start], x, y), cell)
                maps[chosen, 0] = torch.from_numpy(binned[:, crop[0], crop[1]])
    where = phases[phase] + (0 if positions is None else positions[time])
    return Examples(maps, torch.from_numpy(where / cell).float(), torch.from_numpy(time))
