"""All of a stack's speckle statistics, in one pass, or in two behind a fixed pattern."""

import dataclasses
import math

import numpy as np
import torch

from scatterscope.core.digits import number
from scatterscope.core.errors import InputError, require_range
from scatterscope.core.findings import Finding
from scatterscope.core.progress import track
from scatterscope.core.units import Scale
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.scene.screen import screen
from scatterscope.speckle.correlation import PowerSum, Spatial, decay_time, half_width, over_frames
from scatterscope.speckle.envelope import local_mean, scaled
from scatterscope.speckle.law import DARK_END, contrast_range, histogram
from scatterscope.speckle.normalise import Normaliser, fit_normaliser, over_pattern
from scatterscope.speckle.result import Speckle
from scatterscope.speckle.static import UNRESOLVED, has_fixed_pattern, is_speckle, settled_level

SAMPLE_PIXELS = 2**22
BLOCK_PIXELS = 2**19
#: Pixel values kept for the correlation over frames, and the most frames that they span.
TRACE_VALUES = 2**22
TRACE_FRAMES = 2**16


def _sample(frames: PreparedFrames, device: torch.device, binned: bool = True) -> torch.Tensor:
    """A few runs of frames from all over the stack."""
    pixels = frames.shape[1] * frames.shape[2] * (1 if binned else frames.bin**2)
    count = min(len(frames), max(2, SAMPLE_PIXELS // pixels))
    runs = min(8, count) if count < len(frames) else 1
    starts = np.arange(runs) * len(frames) // runs
    parts = [frames.read(start, start + count // runs, binned=binned) for start in starts.tolist()]
    return torch.from_numpy(np.concatenate(parts)).to(device)


class Traces:
    """The fluctuations of some lit pixels over time, with gaps where frames are missing."""

    def __init__(self, index: np.ndarray, lit: torch.Tensor) -> None:
        self.step = int(np.gcd.reduce(np.diff(index))) or 1
        self.times = (index - index[0]) // self.step
        length = min(self.times[-1] + 1, TRACE_FRAMES)
        candidates = lit.amax(0).flatten().nonzero().flatten()
        count = min(len(candidates), TRACE_VALUES // length)
        self.pixels = candidates[np.linspace(0, len(candidates) - 1, count).astype(int)]
        self.values = np.zeros((length, count), np.float32)
        self.lit = np.zeros((length, count), bool)

    def add(self, start: int, fluctuation: torch.Tensor, lit: torch.Tensor) -> None:
        times = self.times[start : start + len(fluctuation)]
        times = times[times < len(self.values)]
        for store, part in ((self.values, fluctuation), (self.lit, lit)):
            store[times] = part.flatten(1)[: len(times), self.pixels].cpu().numpy()


class Sums:
    """One pass over the frames. `moments` are each pixel's count, sum and sum of squares."""

    def __init__(self, frames: PreparedFrames, normalise: Normaliser, sample: torch.Tensor) -> None:
        count, rows, columns = frames.shape
        power = PowerSum((rows, columns), normalise.smoother.grain)
        self.normalise = normalise
        self.traces = Traces(frames.index, normalise.envelope(sample)[1])
        self.moments = sample.new_zeros((3, rows, columns), dtype=torch.float64)
        total = torch.zeros_like(self.moments[0])
        block = max(1, BLOCK_PIXELS // (rows * columns))
        starts = range(0, count, block)
        for start in track(starts, "Measuring speckle", len(starts)):
            counts = torch.from_numpy(frames.read(start, start + block)).to(sample.device)
            total += counts.sum(0)
            fluctuation, lit = normalise(counts)
            power.add(fluctuation, lit)
            self.traces.add(start, fluctuation, lit)
            self.moments[0] += lit.sum(0) * (len(fluctuation) / len(lit))
            self.moments[1] += fluctuation.sum(0)
            self.moments[2] += fluctuation.square_().sum(0)
        self.mean, self.spatial = (total / count).to(sample), power.result()
        if not self.spatial.variance > 0:
            raise InputError(f"{frames.name}: shows no speckle. Choose a --region that has some.")
        self.correlation = over_frames(self.traces.values, self.traces.lit, self.spatial)
        self.level = settled_level(self.correlation)


def _known_offset(
    frames: PreparedFrames, sample: torch.Tensor, offset: float | None
) -> tuple[float | None, str]:
    """The offset, unless it is to be found from `sample`, and where it comes from."""
    if offset is not None:
        return offset, "given"
    # A background that is itself speckle, and not a dark frame, leaves light on both sides of zero.
    if frames.background is not None and (sample < 0).float().mean() < 0.2:
        return 0.0, "background"
    if frames.bin > 1:
        # Binning averages away the dark pixels that show the offset.
        fine = _sample(frames, sample.device, binned=False)
        offset = fit_normaliser(frames.name, fine, None).offset
    return offset, "estimated"


def _speckle_alone(frames: PreparedFrames, sample: torch.Tensor, offset: float | None) -> Sums:
    """The sums over a smooth envelope or, behind a fixed pattern, over each pixel's own mean."""
    bad = frames.bad_pixels
    good = sample.new_tensor(~bad) if bad.any() else None
    smooth = Sums(frames, fit_normaliser(frames.name, sample, offset, good), sample)
    if not has_fixed_pattern(smooth.traces.values, smooth.traces.lit):
        return smooth
    normalise = over_pattern(frames.name, smooth.normalise, sample, smooth.mean, offset)
    own = Sums(frames, normalise, sample)
    # A beam that moves is followed only by the smooth envelope, and leaves a positive level here.
    pattern = smooth.normalise.spatial(smooth.mean[None])
    if not own.level < 0 or is_speckle(pattern, own.spatial):
        return smooth
    # The mean of n independent patterns makes their correlation rest at −1/(n − 1), and lowers a
    # variance V of the gamma law to V (n − 1)/(n + V).
    patterns, seen = 1 - 1 / own.level, own.spatial.variance
    if patterns - 1 < 2 * seen:
        return smooth
    own.spatial = dataclasses.replace(own.spatial, variance=seen * patterns / (patterns - 1 - seen))
    return own


def measure(
    frames: PreparedFrames,
    device: torch.device,
    scale: Scale,
    offset: float | None = None,
    z_step: float | None = None,
) -> Speckle:
    """Measure `frames`. With `z_step`, they are planes that many µm apart instead of moments."""
    if min(frames.shape[1:]) < 8:
        rows, columns = frames.shape[1:]
        raise InputError(
            f"{frames.name}: frames of {rows}×{columns} are too small for speckle statistics, "
            "which need 8×8 pixels. Use a larger --region or a smaller --bin."
        )
    if offset is not None:
        require_range("--offset", offset)
    frames = screen(frames)
    count = len(frames)
    if z_step is not None:
        require_range("--z-step", z_step, 0, exclusive=True)
        require_range(f"{frames.name}: the number of planes in a z-stack", count, 3)
    sample = _sample(frames, device)
    known, offset_source = _known_offset(frames, sample, offset)
    sums = _speckle_alone(frames, sample, known)
    normalise, spatial, moments, step = sums.normalise, sums.spatial, sums.moments, sums.traces.step
    contrast = math.sqrt(spatial.variance)

    values, envelope = normalise.lit_pixels(sample)
    light = (values - normalise.offset) / (envelope - normalise.offset)
    density, misfit = histogram(light / light.mean(), 1 / spatial.variance)
    level = 0.0 if math.isnan(sums.level) else sums.level
    correlation = (sums.correlation - level) / (1 - level)
    decay = decay_time(correlation) * step
    axial = math.nan if z_step is None else 2 * half_width(correlation) * step * z_step
    patterns = max(1, count / max(1, 2 * decay / step)) if decay > 0 else 1
    pixel = frames.bin * scale.per_pixel
    findings = _findings(spatial, float(moments[0].sum()), misfit, frames.bin)
    ends = contrast, contrast
    if offset_source == "estimated":
        above, darkest = envelope.mean() - normalise.offset, np.quantile(values, DARK_END)
        ends = contrast_range(contrast, normalise.offset, float(above), float(darkest))
        findings += _offset_findings(contrast, ends, normalise.offset)
    if count > 1:
        findings += _lag_findings(correlation, decay if z_step is None else axial, z_step is None)
    return Speckle(
        contrast=contrast,
        contrast_range=ends,
        grain_size=scaled(spatial.grain, pixel),
        unit=scale.unit,
        gamma_order=1 / spatial.variance,
        gamma_misfit=misfit,
        decorrelation_frames=decay if z_step is None else math.nan,
        axial_size=axial,
        depth_of_field=axial / scale.magnification**2,
        static_share=float(np.clip(sums.level, 0, 1)),
        fixed_pattern=normalise.follows,
        offset=normalise.offset,
        offset_source=offset_source,
        noise_share=spatial.noise_share,
        lit_share=float(moments[0].mean()) / count,
        frames=count,
        scale=str(scale),
        pixel=pixel,
        lag_step=step,
        contrast_map=_contrast_map(moments, normalise, patterns),
        autocovariance=spatial.autocovariance,
        spectrum=spatial.spectrum,
        histogram=density,
        correlation=correlation,
        findings=(*map(_own_code, frames.findings), *findings),
        preparation=frames.describe(),
        settings={
            "offset": offset,
            "z_step": z_step,
            "pixel_size": scale.pixel_size,
            "magnification": scale.magnification,
        },
    )


def _own_code(finding: Finding) -> Finding:
    return Finding("bad_pixels", finding.message) if finding.code == "hot_pixels" else finding


def _contrast_map(moments: torch.Tensor, normalise: Normaliser, patterns: float) -> np.ndarray:
    """The contrast in windows that hold about a hundred grains, counted over all frames."""
    window = scaled(normalise.smoother.grain, max(0.5, 3 / math.sqrt(patterns)))
    weight, first, second = local_mean(moments, window)
    mean = first / weight
    contrast = (second / weight - mean**2).clamp(min=0).sqrt() / (1 + mean)
    return contrast.where(moments[0] > moments[0].max() / 4, math.nan).float().cpu().numpy()


def _findings(spatial: Spatial, lit_pixels: float, misfit: float, binning: int) -> list[Finding]:
    findings = []
    x, y = spatial.grain
    grains = lit_pixels / (x * y)
    if not grains > 1000:
        held = "less than one grain across" if math.isnan(grains) else f"only {grains:,.0f} grains"
        message = (
            f"The frames hold {held}, so the figures may be off by over 5%. Give more frames or a "
            "larger region."
        )
        findings.append(Finding("few_grains", message))
    if round(min(x, y), 1) < 2:
        message = (
            f"The grain is {min(x, y):.2g} pixels of these frames. Under 2, pixels average the "
            "speckle, which lowers its contrast and widens its grain. "
        ) + (
            "Bin less, or magnify more." if binning > 1 else "Magnify more, or close the aperture."
        )
        findings.append(Finding("undersampled", message))
    if misfit > 0.05:
        message = (
            f"The distribution of intensity is up to {misfit:.0%} from the gamma law's, so the "
            "order only restates the contrast. Look for saturation, unscattered light or "
            "structure other than speckle in the histogram and the contrast map."
        )
        findings.append(Finding("not_gamma", message))
    return findings


def _offset_findings(contrast: float, ends: tuple[float, float], offset: float) -> list[Finding]:
    low, high = (number(end, digits=2) for end in ends)
    message = (
        f"Speckle of this contrast has too few dark pixels to show the camera's dark level. With "
        f"the estimate of {offset:.4g} counts in doubt, the contrast may lie anywhere from {low} "
        "to "
        f"{high}. Give that level as --offset, or dark frames as --background."
    )
    return [Finding("offset_uncertain", message)] * (
        max(contrast - ends[0], ends[1] - contrast) > 0.1 * contrast
    )


def _lag_findings(correlation: np.ndarray, measured: float, in_time: bool) -> list[Finding]:
    if math.isnan(measured):
        message = (
            f"Frames half the stack apart still correlate at {correlation[-1]:.2f}, so the "
            "speckle's decay is not measured. It is static, or needs a longer stack."
        )
        return [Finding("not_decorrelated", message)]
    if correlation[1] < (UNRESOLVED if in_time else 0.5):
        message = (
            f"Successive frames correlate at only {max(0, correlation[1]):.2f}, so the decay is "
            "too "
            "fast for this stack, and only an upper limit is known. Take frames closer together."
        )
        return [Finding("decay_unresolved", message)]
    return []
