"""The object of one frame in the coherent geometry: many starts, and the mean of the best."""

import math

import torch
import torch.nn.functional as F

from scatterscope.reconstruct.blind import detail, images
from scatterscope.reconstruct.blind.descent import start_count
from scatterscope.reconstruct.blind.images import Recovery, ramp
from scatterscope.reconstruct.blind.speckle import Speckle
from scatterscope.reconstruct.blind.spectrum import USUAL_TRANSFER, Spectrum, Starts
from scatterscope.reconstruct.objects import blurred

FINALISTS, STEPS = 10, 300
#: The most searches, and the agreement that ends them.
SEARCHES, CONFIRMED = 3, 0.9
#: Bent copies of the best answer that challenge it, and how far they move its rim, in radii.
RIVALS, BEND = 12, (0.5, 0.7)
#: A start counts 1/e as much in the mean if its cost is this share above the lowest.
TOLERANCE = 0.05
#: The error of an edge's place, in cells, that all starts share and so cannot average out.
EDGE_ERROR = 0.45
#: Standard deviations by which one way up must lead.
SETTLED = 3.5
#: An answer this like a round patch, and like its own half turn, is what an iris, a bare beam or a
#: finely textured object gives.
PLAIN = 0.87
#: Noise and texture mottle such a patch, but dig no hole of this depth, as a bold letter has.
HOLLOW = 0.7
#: A finer fit takes over as the first leaves so many standard deviations unexplained, as it
#: explains so many of them, and as its correlation with the first falls through this range.
UNEXPLAINED, EXPLAINED, CHANGED = (1.5, 3.0), (0.2, 0.6), (0.98, 0.955)
#: The same range for a filled patch that nothing limits. A texture then breaks up.
BROKEN_UP = (0.9, 0.85)
#: Under this limit on the confidence, the user hears that the frame lacks resolution.
RESOLVED = 0.87
#: Any picture has a spectrum that some object fits. Over this range of edginess, which is 1 for a
#: laser's speckle, the confidence falls to half.
EDGES = (1.1, 1.6)


def _search(spectrum: Spectrum, transfer: torch.Tensor | None, seed: int, count: int) -> Starts:
    generator = torch.Generator(spectrum.power.device).manual_seed(seed)
    free = transfer is None
    transfer = spectrum.usual[:3] if transfer is None else transfer
    starts = spectrum.starts(count, transfer, generator)
    starts = spectrum.descend(starts, STEPS, 1, free, generator).best(FINALISTS)
    return spectrum.descend(starts, STEPS, 0.6, free, generator).best(FINALISTS)


def _rivals(spectrum: Spectrum, starts: Starts, seed: int) -> Starts:
    """Starts from the best answer, bent towards a triangle in every direction.

    Moving opposite sides of an outline the same way keeps its widths, and so most of its
    autocorrelation. Every random start can therefore agree on the symmetric outline of those
    widths, such as an octagon for a house, although the true one fits better.
    """
    best, generator = starts.best(1), torch.Generator(starts.cost.device).manual_seed(seed)
    centred = images.framed(best.objects[0], (1, 1), (1, 1), spectrum.box)
    rows, columns = (torch.linspace(-1, 1, n, device=centred.device) for n in spectrum.box)
    places = columns + 1j * rows[:, None]
    chance = torch.rand(2, RIVALS, generator=generator, device=centred.device)
    turns = 2 * math.pi * (torch.arange(RIVALS, device=centred.device) + chance[0]) / RIVALS
    bends = torch.polar(BEND[0] + (BEND[1] - BEND[0]) * chance[1], turns)[:, None, None]
    grid = torch.view_as_real(places + bends * places.conj().square())
    bent = F.grid_sample(centred.expand(RIVALS, 1, -1, -1), grid, align_corners=True)[:, 0]
    rivals = Starts(bent, best.camera.repeat(RIVALS, 1), best.cost.repeat(RIVALS))
    return spectrum.descend(rivals, 4 * STEPS // 3, 1, False, generator)


def _pooled(found: list[Starts]) -> Starts:
    return Starts(*map(torch.cat, zip(*found, strict=True))).best(FINALISTS)


def fit_transfer(speckle: Speckle, seed: int) -> torch.Tensor:
    """The coefficients of log T that suit this frame alone."""
    return _search(Spectrum(speckle), None, seed, 8).best(4).camera[:, :3].mean(0)


def shared_transfer(fits: list[torch.Tensor]) -> torch.Tensor:
    """The median of several frames' fits. One object's shape can mimic T, but not all alike."""
    return torch.stack(fits).quantile(0.5, 0) if fits else torch.tensor(USUAL_TRANSFER)


def _mean(starts: Starts) -> tuple[torch.Tensor, float]:
    """The mean of the starts that fit best, and how well the runners-up agree with the first."""
    fine = images.doubled(starts.objects)
    fine, excess = images.aligned(fine, fine[0]), starts.cost / (TOLERANCE * starts.cost[0])
    agreement = float((-excess[1:]).softmax(0) @ images.likeness(fine[1:], fine[0]))
    weights = (-excess).softmax(0)
    fine = images.aligned(fine, torch.tensordot(weights, fine, 1))
    return blurred(torch.tensordot(weights, fine, 1)[None], 2 * EDGE_ERROR)[0], agreement


def _is_plain(image: torch.Tensor) -> bool:
    likeness = min(images.roundness(image), images.symmetry(image))
    return likeness > PLAIN and images.hollowness(image) < HOLLOW


def _sharpened(
    spectrum: Spectrum, starts: Starts, image: torch.Tensor, seed: int
) -> tuple[Spectrum, Starts, float]:
    """The fit on a finer grid if the frame calls for one, and the most that it can score.

    All starts miss the same detail, so their agreement does not show that loss.
    """
    doubt = ramp(left := detail.unexplained(spectrum, starts), *UNEXPLAINED)
    # A real bench always leaves something unexplained, which a finer fit would turn into noise.
    limited, solid = detail.limited(image, spectrum.speckle.grains), detail.solid(image)
    doubt *= max(limited, solid) > 0
    if doubt and (finer := spectrum.finer()):
        generator = torch.Generator(image.device).manual_seed(seed)
        cell, best = (spectrum.reach / finer.reach,) * 2, starts.best(4)
        objects = torch.stack([images.framed(o, (1, 1), cell, finer.box) for o in best.objects])
        fine = finer.descend(best._replace(objects=objects), 200, 0.6, False, generator, 0.6)
        sharp = _mean(fine.best(4))[0]
        first = images.framed(image, (1, 1), cell, (len(sharp), sharp.shape[1]))
        likeness = float(images.likeness(images.aligned(first[None], sharp), sharp))
        change = max(limited * ramp(likeness, *CHANGED), solid * ramp(likeness, *BROKEN_UP))
        # A finer fit of a filled shape changes too, but only by noise, and explains no more.
        doubt *= change * ramp(left - detail.unexplained(finer, fine.best(1)), *EXPLAINED)
        if doubt > 0.5:
            if likeness < CHANGED[1]:
                # The penalty on variation held back the detail that has appeared.
                fine = finer.descend(fine, 200, 0.6, False, generator, 0.3)
            spectrum, starts = finer, fine.best(4)
            left = detail.unexplained(spectrum, starts)
    doubt = max(doubt, detail.hidden_chance(image, spectrum.speckle.grains))
    return spectrum, starts, 1 - doubt * (1 - detail.kept_share(image, left))


def recover(speckle: Speckle, transfer: torch.Tensor, seed: int) -> Recovery:
    """Search until the best answer is found twice. A poor fit lowers the confidence too."""
    spectrum, found = Spectrum(speckle), []
    count = start_count(spectrum.grid, speckle.device)
    for search in range(SEARCHES):
        found.append(_search(spectrum, transfer, seed + 7919 * search, count))
        found.append(_rivals(spectrum, _pooled(found), seed + 7919 * search))
        image, agreement = _mean(starts := _pooled(found))
        if agreement > CONFIRMED:
            break
    misfit, featureless = spectrum.misfit(spectrum.fitted(starts)), _is_plain(image)
    # All starts share the frame's noise and its resolution, so even equal ones miss the object.
    confidence = (0.95 - 1.5 * (1 - agreement)) * (1 - 0.5 * ramp(misfit, 2, 5))
    most = 1.0
    if confidence > images.BELIEVABLE and not featureless:
        spectrum, starts, most = _sharpened(spectrum, starts, image, seed)
        image, confidence = _mean(starts)[0], min(confidence, most)
    confidence *= 1 - 0.5 * ramp(speckle.edginess, *EDGES)
    lead = spectrum.lead(F.avg_pool2d(image[None, 4:-4, 4:-4], 2)[0], starts.camera[0])
    return Recovery(
        image=image if lead >= 0 else image.flip(0, 1),
        cell=(1 / (4 * spectrum.reach),) * 2,
        confidence=max(0.0, confidence),
        featureless=featureless,
        resolved=most > RESOLVED,
        upright=abs(lead) > SETTLED,
        measured=torch.fft.fftshift(spectrum.power),
        fitted=torch.fft.fftshift(spectrum.fitted(starts)),
    )
