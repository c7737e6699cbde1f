"""The object of one frame in the memory geometry: try starts until an answer holds."""

import itertools
import math
from collections.abc import Iterator

import torch

from scatterscope.reconstruct.blind import images
from scatterscope.reconstruct.blind.deconvolution import Deconvolution, unit
from scatterscope.reconstruct.blind.images import Recovery, ramp
from scatterscope.reconstruct.blind.retrieval import retrieve
from scatterscope.reconstruct.blind.speckle import Pair, Speckle
from scatterscope.reconstruct.objects import power_of

#: Each attempt's margin on the autocorrelation's extent, its start, its kernel's ceiling, and
#: whether it keeps the object positive. Thin, thick and scattered objects each favour some.
ATTEMPTS = (
    (1.3, "point", 6.0, True),
    (1.3, "random", 3.0, False),
    (2.0, "point", 5.0, False),
    (1.3, "point", math.inf, False),
    (1.3, "projections", 6.0, True),
    (2.0, "random", 3.0, True),
    (1.6, "random", 4.0, False),
    (2.6, "point", 3.0, False),
)
MOST_STEPS = 40
#: A large object is sought on fewer cells a side, which costs less, and then on fewer still.
SEARCH_CELLS = (72, 40)
#: No attempt starts once the earlier ones have taken this many steps times cells, some 2 seconds.
BUDGET = 6e7
#: The window's reach, in object extents, while searching and for the answer.
NARROW, WIDE = 0.65, 0.9
#: An answer whose phases are this like a point's is a bare speckle.
POINT = 0.9
#: So is one that spans fewer samples than this, at two to the finest period that the frame shows.
FEWEST_CELLS = 8
#: Confidences at which an answer earns a box of its own, and ends the search.
PROMISING, CONVINCING = 0.6, 0.87
#: That box's side over the answer's.
SNUG = 1.3
#: The margins of the attempts that start from the modulus alone.
RETRIEVALS = (1.35, 1.15, 1.5)
#: Standard deviations of skewness that such a start restores if it is worth iterating, if it can
#: stand as it is, and that confirm it once iterated. The modulus knows nothing of skewness.
CAUGHT, CLEAR, CONFIRMED = 4.0, 10.0, 25.0


def _agreement(pictures: list[torch.Tensor]) -> float:
    fine = images.doubled(torch.stack(pictures))
    return float(images.likeness(images.aligned(fine[1:], fine[0]), fine[0]).mean())


def _recovery(
    frame: Deconvolution, phase: torch.Tensor, expected: float, skewness: float, upright: bool
) -> Recovery:
    image, point = frame.finished(phase, WIDE), frame.like_a_point(phase)
    # A point's phases with any modulus give a bright spot in a haze, and every check repeats it.
    # That answer stands only if it restores a well skewed speckle. One stroke has phases rather
    # like a point's too, but it is even, and restores far more skewness than they do.
    evenness = float(image.square().sum() / (image.max() * image.sum()).clamp(1e-30))
    gain = skewness / max(frame.bare_skewness, 1e-3)
    spot = max(ramp(point, 0.38, 0.55) * ramp(gain, 2.0, 1.4), ramp(evenness, 0.55, 0.4))
    # Projections claim no skewness. Any other answer must restore more of it than a point does.
    spot = max(spot, ramp(gain, 1.3, 0.9)) if skewness else spot
    doubt = spot * ramp(skewness, 0.6, 0.25)
    measured, fitted = (
        torch.fft.fftshift(torch.fft.irfft2(power, frame.grid))
        for power in (frame.modulus.square(), power_of(torch.fft.rfft2(image)))
    )
    rows, columns = images.bounds(image)[1]
    cells = 2 * frame.band * max(rows * frame.cell[0], columns * frame.cell[1])
    return Recovery(
        image=image,
        cell=frame.cell,
        confidence=max(0.0, expected) * (1 - 0.6 * doubt) * bool(image.any()),
        featureless=point > POINT or cells < FEWEST_CELLS,
        upright=upright,
        measured=measured,
        fitted=fitted,
    )


def _checked(frame: Deconvolution, phase: torch.Tensor, confirmed: bool = False) -> Recovery:
    """Widen the window, in case it cut the object, and compare the halves of the frame.

    Halves that drift apart may be leaving a false optimum. If the answer is `confirmed`, they
    differ only by their noise, of which the whole frame has less.
    """
    phase, skewness = frame.iterate(phase, 5, WIDE)
    agreement = _agreement([frame.finished(half, WIDE) for half in frame.halves(phase, WIDE)])
    turned = frame.iterate(phase.conj(), 1, WIDE)[1]
    upright = turned < 0.8 * skewness
    expected = 0.98 - (0.5 if confirmed else 2) * (1 - agreement)
    return _recovery(frame, phase, expected, skewness, upright)


def _refitted(
    speckle: Speckle, frame: Deconvolution, found: Recovery, confirmed: bool = False
) -> Recovery:
    """Again in a box that suits the answer: a tight one cuts the object, a loose one adds noise."""
    for _ in range(3):
        rows, columns = found.size
        extent = (SNUG * max(rows, columns / 2) + 3, SNUG * max(columns, rows / 2) + 3)
        suits = all(0.7 < new / old < 1.15 for new, old in zip(extent, frame.extent, strict=True))
        if suits and not frame.coarsened:
            break
        frame = Deconvolution(speckle, extent)
        phase = frame.iterate(frame.phase_of(found.image, found.cell), 10, NARROW)[0]
        again = _checked(frame, phase, confirmed)
        if again.confidence < found.confidence - 0.08:
            break
        found = again
    return found


def _extent(reach: Pair, margin: float) -> Pair:
    rows, columns = reach
    return margin * max(rows, columns / 3) + 3, margin * max(columns, rows / 3) + 3


def _attempts(speckle: Speckle, reach: Pair, cells: int, seed: int) -> Iterator[Recovery]:
    generator, spent = torch.Generator(speckle.device).manual_seed(seed), 0
    frames: dict[float, Deconvolution] = {}
    for margin, start, ceiling, positive in ATTEMPTS:
        if margin not in frames:
            frames[margin] = Deconvolution(speckle, _extent(reach, margin), cells)
        frame = frames[margin]
        phase = torch.ones_like(frame.modulus) + 0j
        if start == "random":
            noise = torch.randn(frame.grid, generator=generator, device=speckle.device)
            phase = unit(torch.fft.rfft2(noise * frame.window(0.4)))
        elif start == "projections":
            # These need no skewness, which white light or a thick layer may have averaged away.
            phases = frame.projected(generator)[:4]
            agreement = _agreement([frame.finished(each, WIDE) for each in phases])
            turns = [frame.iterate(turn, 1, NARROW) for turn in (phases[0], phases[0].conj())]
            yield _recovery(frame, phases[0], 0.85 - 2 * (1 - agreement), 0.0, False)
            phase = max(turns, key=lambda turn: turn[1])[0]
        phase = frame.iterate(phase, MOST_STEPS, NARROW, ceiling=ceiling, positive=positive)[0]
        found = _checked(frame, phase)
        yield _refitted(speckle, frame, found) if found.confidence > PROMISING else found
        if (spent := spent + MOST_STEPS * frame.image.numel()) > BUDGET:
            return


def _retrieved(
    frame: Deconvolution, best: torch.Tensor, objects: torch.Tensor, skewness: float, upright: bool
) -> Recovery:
    """The `best` of `objects` as it is, where the frame is too faint for deconvolution to hold."""
    likeness = images.likeness(images.aligned(objects, best), best).sort().values
    # The last is its likeness to itself.
    expected = 0.95 - 1.5 * (1 - float(likeness[-3:-1].mean()))
    return _recovery(frame, frame.phase_of(best, frame.cell), expected, skewness, upright)


def _retrievals(speckle: Speckle, reach: Pair, seed: int) -> Iterator[Recovery]:
    """Attempts from objects that fit the modulus. The skewness picks the object, and its way up."""
    generator = torch.Generator(speckle.device).manual_seed(seed)
    for margin in RETRIEVALS:
        frame = Deconvolution(speckle, _extent(reach, margin), SEARCH_CELLS[0])
        objects, noise = retrieve(speckle, frame, generator), math.sqrt(6 / frame.image.numel())
        turns = torch.cat([objects, objects.flip(1, 2)])
        trials = [frame.iterate(frame.phase_of(o, frame.cell), 1, NARROW, ceiling=6) for o in turns]
        best = max(range(len(turns)), key=lambda n: trials[n][1])
        phase, skewness = trials[best]
        if skewness > CAUGHT * noise:
            phase, restored = frame.iterate(phase, MOST_STEPS, NARROW, ceiling=6)
            if restored > CONFIRMED * noise:
                yield _refitted(speckle, frame, _checked(frame, phase, True), True)
        if skewness > CLEAR * noise:
            upright = trials[best - len(objects)][1] < 0.8 * skewness
            yield _retrieved(frame, turns[best], objects, skewness, upright)


def recover(speckle: Speckle, seed: int) -> Recovery:
    """The first convincing answer, or else the best. Three starts that end in a point suffice."""
    found, reach = [], speckle.lag_extent(0.02)
    large = 2 * max(speckle.band(2e-4)) * SNUG * max(reach) > SEARCH_CELLS[0]
    passes = [_attempts(speckle, reach, cells, seed) for cells in SEARCH_CELLS[: 1 + large]]
    passes.insert(1, _retrievals(speckle, reach, seed))
    for recovery in itertools.chain.from_iterable(passes):
        found.append(recovery)
        plain = sum(each.featureless for each in found)
        if plain >= 3 or (recovery.confidence > CONVINCING and not recovery.featureless):
            break
    return max(found, key=lambda recovery: recovery.confidence)
