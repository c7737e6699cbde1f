"""One pass over a stack, for all of its speckle statistics."""

import math

import numpy as np
import torch

from scatterscope.core.errors import InputError, require_range
from scatterscope.core.findings import Finding
from scatterscope.core.progress import track
from scatterscope.core.units import Scale
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.scene.screen import screen
from scatterscope.speckle.correlation import PowerSum, Spatial, decay_time, half_width, over_frames
from scatterscope.speckle.envelope import local_mean, scaled
from scatterscope.speckle.law import histogram, offset_doubt
from scatterscope.speckle.normalise import Normaliser, fit_normaliser
from scatterscope.speckle.result import Speckle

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


def _normaliser(
    frames: PreparedFrames, sample: torch.Tensor, offset: float | None
) -> tuple[Normaliser, str]:
    source = "estimated" if offset is None else "given"
    # A background that is itself speckle, and not a dark frame, leaves light on both sides of zero.
    if offset is None and frames.background is not None and (sample < 0).float().mean() < 0.2:
        offset, source = 0.0, "background"
    if offset is None and frames.bin > 1:
        # Binning averages away the dark pixels that show the offset.
        fine = _sample(frames, sample.device, binned=False)
        offset = fit_normaliser(frames.name, fine, None).offset
    bad = frames.bad_pixels
    good = sample.new_tensor(~bad) if bad.any() else None
    return fit_normaliser(frames.name, sample, offset, good), source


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
    count, rows, columns = frames.shape
    if z_step is not None:
        require_range("--z-step", z_step, 0, exclusive=True)
        require_range(f"{frames.name}: the number of planes in a z-stack", count, 3)
    sample = _sample(frames, device)
    normalise, offset_source = _normaliser(frames, sample, offset)

    power = PowerSum((rows, columns), normalise.smoother.grain)
    traces = Traces(frames.index, normalise.envelope(sample)[1])
    moments = sample.new_zeros((3, rows, columns), dtype=torch.float64)
    block = max(1, BLOCK_PIXELS // (rows * columns))
    starts = range(0, count, block)
    for start in track(starts, "Measuring speckle", len(starts)):
        counts = torch.from_numpy(frames.read(start, start + block)).to(device)
        fluctuation, lit = normalise(counts)
        power.add(fluctuation, lit)
        traces.add(start, fluctuation, lit)
        moments[0] += lit.sum(0) * (len(fluctuation) / len(lit))
        moments[1] += fluctuation.sum(0)
        moments[2] += fluctuation.square_().sum(0)
    spatial = power.result()
    if not spatial.variance > 0:
        raise InputError(f"{frames.name}: shows no speckle. Choose a --region that has some.")

    values, envelope = normalise.lit_pixels(sample)
    light = (values - normalise.offset) / (envelope - normalise.offset)
    density, misfit = histogram(light / light.mean(), 1 / spatial.variance)
    correlation = over_frames(traces.values, traces.lit, spatial)
    decay = decay_time(correlation) * traces.step
    axial = math.nan if z_step is None else 2 * half_width(correlation) * traces.step * z_step
    patterns = max(1, count / max(1, 2 * decay / traces.step)) if decay > 0 else 1
    pixel = frames.bin * scale.per_pixel
    findings = _findings(spatial, float(moments[0].sum()), misfit)
    if offset_source == "estimated":
        findings += _offset_findings(spatial.variance, normalise.offset)
    if count > 1:
        findings += _lag_findings(correlation, decay if z_step is None else axial, z_step is None)
    return Speckle(
        contrast=math.sqrt(spatial.variance),
        grain_size=scaled(spatial.grain, pixel),
        unit=scale.unit,
        gamma_order=1 / spatial.variance,
        gamma_misfit=misfit,
        decorrelation_frames=decay if z_step is None else math.nan,
        axial_size=axial,
        depth_of_field=axial / scale.magnification**2,
        offset=normalise.offset,
        offset_source=offset_source,
        noise_share=spatial.noise / (spatial.noise + spatial.variance),
        lit_share=float(moments[0].mean()) / count,
        frames=count,
        scale=str(scale),
        pixel=pixel,
        lag_step=traces.step,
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


def _findings(spatial: Spatial, lit_pixels: float, misfit: float) -> list[Finding]:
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
    if min(x, y) < 2:
        message = (
            f"The grain is {min(x, y):.2g} pixels of these frames. Under 2, pixels average the "
            "speckle, which lowers its contrast and widens its grain. Magnify more, or bin less."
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


def _offset_findings(variance: float, offset: float) -> list[Finding]:
    doubt = offset_doubt(1 / variance)
    message = (
        f"Speckle of this contrast has few dark pixels, so the offset of {offset:.4g} counts is "
        f"uncertain, and with it the contrast by up to {doubt:.0%}. Give dark frames as "
        "--background, or their level as --offset."
    )
    return [Finding("offset_uncertain", message)] if doubt > 0.1 else []


def _lag_findings(correlation: np.ndarray, measured: float, in_time: bool) -> list[Finding]:
    if math.isnan(measured):
        message = (
            f"Frames half the stack apart still correlate at {correlation[-1]:.2f}, so the "
            "speckle's decay is not measured. It is static, or needs a longer stack."
        )
        return [Finding("not_decorrelated", message)]
    if correlation[1] < (0.05 if in_time else 0.5):
        message = (
            f"Successive frames correlate at only {correlation[1]:.2f}, so the decay is too fast "
            "for this stack and the figure is an upper limit. Take frames closer together."
        )
        return [Finding("decay_unresolved", message)]
    return []
