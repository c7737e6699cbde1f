"""Frames as the methods see them: selected, flat-fielded, less their background, and binned."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.frames.background import SavitzkyGolay
from scatterscope.frames.binning import bin_frames
from scatterscope.frames.options import Region
from scatterscope.frames.preparation import Preparation
from scatterscope.frames.raw_counts import RawCounts
from scatterscope.frames.repairs import Repairs
from scatterscope.frames.repeats import Repeats
from scatterscope.frames.stack import CHUNK_PIXELS, FrameStack

READ_PIXELS = 2**19


class PreparedFrames:
    """Float32 (frame, row, column) frames, prepared as they are read. `load_frames` makes them.

    `index` holds each frame's number in `stack`, and `stream_index` those of its whole stream,
    before any slice. `region` is in unbinned pixels. `background` is None, or the background
    frames under the same preparation.
    """

    def __init__(
        self,
        stack: FrameStack,
        index: np.ndarray,
        steps: Preparation,
        *,
        background: "PreparedFrames | None" = None,
        window: int | None = None,
        stream_index: np.ndarray | None = None,
        findings: Iterable[Finding] = (),
        record: Mapping[str, Any] | None = None,
    ) -> None:
        self.stack, self.index, self.background = stack, index, background
        self.stream_index = index if stream_index is None else stream_index
        self.name, self.region, self.bin = stack.name, steps.region, steps.bin
        self.shape = (len(index), self.region.height // self.bin, self.region.width // self.bin)
        self._steps, self._window = steps, window
        self._findings, self._record = tuple(findings), dict(record or {})
        self._counts, self._repeats = RawCounts(self.name, index), Repeats(stack, index)
        self._filters: dict[int, SavitzkyGolay] = {}
        self._repairs: Repairs | None = None
        self.screened = False

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return "PreparedFrames({!r}, {} frames of {}×{})".format(self.name, *self.shape)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What reading has shown so far. Ask after the frames have been read."""
        return (*self.stack.findings, *self._findings, *self._counts.findings())

    @property
    def preparation(self) -> Preparation:
        """The same steps for a live frame, with the mean background."""
        mean = None if self.background is None else self.background.unbinned_mean
        return dataclasses.replace(self._steps, background=mean)

    @cached_property
    def background_residuals(self) -> "PreparedFrames | None":
        """The background frames, less the same background as these frames."""
        if (frames := self.background) is None:
            return None
        residuals = frames._like(frames.index, self._steps, frames)
        residuals._window = self._window
        return residuals

    @cached_property
    def unbinned_mean(self) -> np.ndarray:
        """The mean frame, unbinned and with its background in."""
        chunks = self.chunks(binned=False, subtract=False)
        total = sum(chunk.sum(axis=0, dtype=np.float64) for chunk in chunks)
        return np.asarray(total / len(self), np.float32)

    @cached_property
    def times(self) -> np.ndarray:
        """Each frame's place in time, in steps of the usual interval. Gaps stay gaps."""
        places = np.searchsorted(self.stream_index, self.index)
        return (places - places[0]) // (np.gcd.reduce(np.diff(places)) or 1)

    @property
    def repairs(self) -> Repairs | None:
        """The stand-ins that screening chose for pixels that are not light."""
        return self._repairs

    @property
    def bad_pixels(self) -> np.ndarray:
        """A mask of the prepared pixels that hold no light, but a constant stand-in."""
        if self._repairs is None:
            return np.zeros(self.shape[1:], bool)
        return bin_frames(self._repairs.bad, self.bin) > 0.5

    def copies(self) -> np.ndarray:
        """Which of the frames that have been read are exact copies of earlier ones."""
        return self._repeats.find()

    def shares_frames(self, other: "PreparedFrames") -> bool:
        """Whether both are largely the same frames, as far as they have been read."""
        return self._repeats.shares_frames(other._repeats)

    def cleaned(
        self,
        kept: np.ndarray,
        findings: Sequence[Finding],
        repairs: Repairs | None,
        background: "PreparedFrames | None",
    ) -> "PreparedFrames":
        """The result of screening: the frames in the mask `kept`, under `repairs`."""
        inherited = () if background is None else background._findings
        frames = self._like(self.index[kept], self._steps, background, [*findings, *inherited])
        frames._repairs, frames.screened = repairs, True
        return frames

    def only(self, kept: np.ndarray, findings: Sequence[Finding] = ()) -> "PreparedFrames":
        """The frames in the mask `kept`. `findings` say why the others were left out."""
        return self._like(self.index[kept], self._steps, self.background, findings)

    def cropped(self, rows: slice, columns: slice) -> "PreparedFrames":
        """A window of the prepared pixels, of frames that have not been screened."""
        rows, columns = (slice(s.start * self.bin, s.stop * self.bin) for s in (rows, columns))
        region = Region(
            self.region.x + columns.start,
            self.region.y + rows.start,
            columns.stop - columns.start,
            rows.stop - rows.start,
        )

        def crop(frames: PreparedFrames) -> PreparedFrames:
            gain = None if frames._steps.gain is None else frames._steps.gain[rows, columns]
            steps = dataclasses.replace(frames._steps, region=region, gain=gain)
            return frames._like(frames.index, steps, frames.background and crop(frames.background))

        return crop(self)

    def _like(
        self,
        index: np.ndarray,
        steps: Preparation,
        background: "PreparedFrames | None",
        findings: Sequence[Finding] = (),
    ) -> "PreparedFrames":
        frames = PreparedFrames(
            self.stack,
            index,
            steps,
            background=background,
            window=self._window if background is None or len(background) >= 10 else None,
            stream_index=self.stream_index,
            findings=dict.fromkeys([*self._findings, *findings]),
            record=self._record,
        )
        frames.name, frames.screened, frames._repairs = self.name, self.screened, self._repairs
        return frames

    def describe(self) -> dict[str, Any]:
        """The record of the preparation, for a result or a model file."""
        return {"source": self.name, "frames": len(self), **self._steps.settings(), **self._record}

    def read(
        self, start: int = 0, stop: int | None = None, *, binned: bool = True, subtract: bool = True
    ) -> np.ndarray:
        """The frames at positions `start` up to `stop`, in a new array.

        `binned=False` leaves out the binning, and `subtract=False` the background removal.
        """
        start, stop, _ = slice(start, stop).indices(len(self))
        k = self.bin if binned else 1
        height, width = self.region.height // k, self.region.width // k
        out = np.empty((max(0, stop - start), height, width), np.float32)
        size = max(1, READ_PIXELS // (self.stack.shape[1] * self.stack.shape[2]))
        for low in range(start, stop, size):
            high = min(low + size, stop)
            self._fill(out[low - start : high - start], low, high, k)
        if subtract and self.background is not None:
            self._subtract(self.background, out, self.index[start:stop], k)
        return out

    def chunks(self, binned: bool = True, subtract: bool = True) -> Iterator[np.ndarray]:
        """All frames in order, a few million pixels at a time."""
        for start in range(0, len(self), size := self.chunk_frames(binned)):
            yield self.read(start, start + size, binned=binned, subtract=subtract)

    def chunk_frames(self, binned: bool = True) -> int:
        """How many frames a chunk holds."""
        pixels = self.shape[1] * self.shape[2] if binned else self.region.height * self.region.width
        return max(1, CHUNK_PIXELS // pixels)

    def to_array(self) -> np.ndarray:
        """All frames, in memory."""
        return self.read()

    def unchecked(self, start: int, stop: int) -> np.ndarray:
        """Unbinned frames with their background in, and NaN for values that are not finite."""
        raw, frames = self._flat_fielded(start, stop)
        self._repeats.add(raw, start)
        with np.errstate(over="ignore"):
            frames = np.array(frames, np.float32, order="C")
        if raw.dtype.kind == "f":
            frames[np.isinf(frames)] = np.nan
        return frames

    def _flat_fielded(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        raw = self.stack.stored(self.index[start:stop], (self.region.rows, self.region.columns))
        frames = self.stack.grey(raw)
        with np.errstate(over="ignore", invalid="ignore"):
            return raw, frames if self._steps.gain is None else frames * self._steps.gain

    def _fill(self, out: np.ndarray, start: int, stop: int, k: int) -> None:
        raw, frames = self._flat_fielded(start, stop)
        with np.errstate(over="ignore", invalid="ignore"):
            if self._repairs is not None:
                frames = self._repairs.apply(frames, self.index[start:stop])
            out[...] = frames if k == 1 else bin_frames(frames, k)
        if raw.dtype.kind == "f" and not np.isfinite(out).all():
            number = self.index[start + np.isfinite(out).all(axis=(1, 2)).argmin()]
            raise InputError(
                f"{self.name}: frame {number} holds NaN or infinity. Repair it, or leave it out "
                "with --slice, or such pixels with --region."
            )
        self._counts.add(raw if self._repairs is None else raw[:, ~self._repairs.bad], start)

    def _subtract(
        self, background: "PreparedFrames", frames: np.ndarray, times: np.ndarray, k: int
    ) -> None:
        if self._window is None:
            frames -= bin_frames(background.unbinned_mean, k)
            return
        if k not in self._filters:
            self._filters[k] = SavitzkyGolay(
                lambda start, stop: background.read(start, stop, binned=k > 1),
                background.index,
                frames.shape[1] * frames.shape[2],
                self._window,
            )
        self._filters[k].subtract(frames, times)
