"""Objects and speckle for the blind benchmarks. Nothing here shares code with scatterscope."""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scipy import fft, ndimage, signal

MEASURED = Path(__file__).resolve().parents[2] / "shared" / "data"
FONT = Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf"
KINDS = ("letters", "drawings", "separate")
SIDE = 256


def _letter(draw, rng):
    letter = rng.choice(list("AFGJKPRQ4Ybehk"))
    font = ImageFont.truetype(FONT, 300)
    left, top, right, bottom = draw.textbbox((0, 0), letter, font)
    draw.text(((SIDE - left - right) / 2, (SIDE - top - bottom) / 2), letter, 255, font)


def _drawing(draw, rng):
    corners = rng.permuted(np.linspace([15, 15], [240, 240], 5), axis=0) + rng.normal(0, 4, (5, 2))
    draw.line([tuple(corner) for corner in corners], 255, 11, "curve")
    x, y = rng.uniform(60, 190, 2)
    draw.ellipse([x - 45, y - 45, x + 45, y + 45], outline=255, width=11)


def _separate(draw, rng):
    for cell in rng.choice(9, 4, replace=False):
        x, y = 40 + 88 * np.array(divmod(cell, 3)) + rng.uniform(-10, 10, 2)
        circle, sides = (x, y, rng.uniform(18, 30)), int(rng.choice([3, 4, 20]))
        draw.regular_polygon(circle, sides, rng.uniform(0, 90), int(rng.uniform(150, 255)))


def picture(kind, rng):
    """One object of `kind`, from 0 to 1, that nearly fills SIDE×SIDE pixels."""
    image = Image.new("L", (SIDE, SIDE))
    dict(zip(KINDS, (_letter, _drawing, _separate), strict=True))[kind](ImageDraw.Draw(image), rng)
    return np.asarray(image, np.float32) / 255


def text(words, bold=False, swell=0):
    """`words` across SIDE×SIDE pixels, with strokes that `swell` by so many pixels each way."""
    font = ImageFont.truetype(FONT.with_stem("DejaVuSans-Bold") if bold else FONT, 300)
    image = Image.new("L", (400 * len(words), 500))
    ImageDraw.Draw(image).text((50, 50), words, 255, font, stroke_width=swell)
    return np.asarray(ImageOps.pad(image.crop(image.getbbox()), (SIDE, SIDE)), np.float32) / 255


def outline(corners, width, rng):
    """A polygon of lines `width` pixels wide, with its corners roughly evenly round a circle."""
    angles = (np.arange(corners) + rng.uniform(-0.2, 0.2, corners)) * 2 * np.pi / corners
    points = [(128 + 120 * np.cos(a), 128 + 120 * np.sin(a)) for a in angles + rng.uniform(0, 7)]
    image = Image.new("F", (SIDE, SIDE))
    ImageDraw.Draw(image).line([*points, *points[:2]], 1.0, width, "curve")
    return np.asarray(image)


def resized(image, side):
    return np.asarray(Image.fromarray(image).resize((side, side), Image.Resampling.BOX))


def score(image, shown, size):
    """The correlation of `image` with `shown`, `size` pixels wide: only its place is free."""
    truth = np.pad(resized(np.float32(shown), round(size)), 16)
    overlap = signal.fftconvolve(image, (truth - truth.mean())[::-1, ::-1]).max()
    spread = np.sqrt(np.sum(image**2) - image.sum() ** 2 / truth.size)
    return overlap / (spread * truth.std() * np.sqrt(truth.size))


def _camera(light, rng, electrons):
    """Uneven light, shot noise, read noise and an offset."""
    y, x = np.ogrid[-1 : 1 : len(light) * 1j, -1 : 1 : len(light) * 1j]
    lit = light / light.mean() * np.exp(-0.6 * ((x - 0.2) ** 2 + (y + 0.1) ** 2))
    return (rng.poisson(electrons * lit) + rng.normal(100, 3, lit.shape)).astype(np.float32)


def _screen(rng, side):
    return np.exp(2j * np.pi * rng.random((side, side))).astype(np.complex64)


def coherent(image, rng, pixels=512, band=0.4, electrons=500, tilt=0):
    """The far field of the object's light on a diffuser. Its spectrum reaches `band` cycles/px.

    With `tilt`, each quarter of the frame sees the nearer sides of the object brighter.
    """
    side = round(band * pixels)
    field = np.sqrt(resized(image, side)) * _screen(rng, side)
    light = abs(fft.fft2(field, (2 * pixels, 2 * pixels))) ** 2
    ramp = tilt * np.linspace(-0.5, 0.5, side, dtype=np.float32)
    for down, right in np.ndindex(2, 2) if tilt else []:
        seen = field * np.exp((2 * down - 1) * ramp[:, None] + (2 * right - 1) * ramp)
        quarter = np.s_[down * pixels : (down + 1) * pixels, right * pixels : (right + 1) * pixels]
        light[quarter] = abs(fft.fft2(seen, light.shape)[quarter]) ** 2
    light = ndimage.gaussian_filter(light, 0.8, mode="wrap")
    return _camera(light.reshape(pixels, 2, pixels, 2).mean((1, 3)), rng, electrons)


def memory(image, rng, cells=25, pixels=768, grain=2.5, reach=1.5, electrons=5000):
    """An incoherent object, `cells` grains across, behind a layer of some thickness.

    Each of 4×4 patches has its own speckle. Their correlation falls to 1/e over `reach` widths of
    the object, since each point of the pupil is reached by a path with its own sideways step.
    """
    side, pupil = round(cells * grain), round(pixels / grain)
    shown = resized(image, side)
    y, x = np.ogrid[-1 : 1 : pupil * 1j, -1 : 1 : pupil * 1j]
    screen = _screen(rng, pupil) * (x**2 + y**2 <= 1)
    steps = rng.normal(0, 1 / (reach * side), (2, pupil, pupil))
    modes = 0
    for rows in np.array_split(np.arange(side), 4):
        for columns in np.array_split(np.arange(side), 4):
            patch = np.zeros_like(shown)
            patch[np.ix_(rows, columns)] = shown[np.ix_(rows, columns)]
            if patch.any():
                tilt = np.exp(1j * (steps[0] * rows.mean() + steps[1] * columns.mean()))
                spread = abs(fft.fft2((screen * tilt).astype(np.complex64), (pixels, pixels))) ** 2
                modes = modes + fft.rfft2(spread) * fft.rfft2(patch, (pixels, pixels))
    return _camera(fft.irfft2(modes).clip(0), rng, electrons)


def simulated(geometry, kind, count, seed=0, **bench):
    """Frames, and their objects at 48×48."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    images = [picture(kind, rng) for _ in range(count)]
    make = {"coherent": coherent, "memory": memory}[geometry]
    frames = np.stack([make(image, rng, **bench) for image in images])
    return frames, [resized(image, 48) for image in images]


def measured(name):
    """Frames, and their objects where those are known."""

    def read(path):
        return np.asarray(Image.open(path), np.float32)

    if name == "diffusers":
        folder, numbers = MEASURED / "diffusers", range(251, 301)
        paths = [(folder / f"diffuser3/{n}.png", folder / f"objects/{n}.png") for n in numbers]
    else:
        frames = sorted((MEASURED / "single-shot" / name).glob("[!o]*.png"))
        paths = [(path, path.with_name(path.name.replace("speckle", "object"))) for path in frames]
    return [read(frame) for frame, _ in paths], [read(o) for frame, o in paths if o != frame]
