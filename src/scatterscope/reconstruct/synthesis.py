"""Training the spectrum model: fit the optics, then learn from objects that were never shown."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F

from scatterscope.core.progress import track
from scatterscope.learn.precision import fast_precision
from scatterscope.learn.schedule import Step
from scatterscope.reconstruct.examples import Examples, some_rows
from scatterscope.reconstruct.features import ENVELOPE, Features, take
from scatterscope.reconstruct.objects import as_bytes, blurred, resize, strangers, truth, warp
from scatterscope.reconstruct.optics import CHUNK, OpticsTask, chunks
from scatterscope.reconstruct.place import tilt_rate
from scatterscope.reconstruct.scores import pcc
from scatterscope.reconstruct.spectral import CODE, ZOOM_UNIT, Inverse, SpectrumModel, flatten
from scatterscope.reconstruct.trainer import Trainer

BATCH = 256
#: How often training meets each synthetic object, each time under new noise.
REPEATS = 16
MAX_SYNTHETIC = 1_000_000
#: Measured frames in each batch. A few teach what the optics miss; many would be memorised.
MEASURED = 8
#: The fit's residuals come from its own diffusers, so another one is taken to miss by more.
NOISE_MARGIN = 1.2
#: Another diffuser moves the tiles' weights and the envelope by these shares of the object's side.
DIFFUSER_SHIFTS = (0.01, 0.1)
#: It tilts the envelope by up to this many times as much as held-out frames show.
ENVELOPE_MARGIN = 2.0
#: Steps of the first round, the most rounds, and the gain in held-out PCC that earns another.
#: Each round gains about half of the last one's, and refinement makes up for most of the rest.
FIRST_ROUND, ROUNDS, WORTH_A_ROUND = 200, 5, 0.02

#: Codes, flat uint8 objects and log zooms.
Lessons = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def _measured(model: SpectrumModel, examples: Examples) -> tuple[Features, torch.Tensor]:
    """The frames' features, and their objects on the model's grid."""
    names, device = ("spectra", "envelope"), model.zoom.device
    features = take({name: examples.features[name] for name in names}, slice(None), device)
    return features, resize(examples.grey(), model.shape).to(device)


def _modelled(model: SpectrumModel, objects: torch.Tensor, log_zoom: torch.Tensor) -> torch.Tensor:
    return torch.cat([flatten(model.optics(*chunk)) for chunk in chunks(objects, log_zoom)])


def fit_optics(model: SpectrumModel, examples: Examples, steps: int, trainer: Trainer) -> None:
    """Alternate between each frame's zoom and the optics that all frames share."""
    features, objects = _measured(model, examples)
    trainer = replace(trainer, devices=1, on_validation=None)
    for rate in (0.01,) if len(model.basis) else (0.04, 0.02):
        log_zoom = model.optics.best_zoom(objects, features["spectra"])
        task = OpticsTask(features, objects, log_zoom - log_zoom.mean())
        with torch.no_grad():
            model.optics.affine.mul_(log_zoom.mean().exp())
        trainer.fit(model.optics, task, "Fitting the optics", steps, rate, validations=1)


@torch.no_grad()
def explained_variance(model: SpectrumModel, examples: Examples) -> float:
    """How much of the mean log spectrum's change from frame to frame the optics predict.

    The scatter between tiles measures the sampling noise, which no model could predict.
    """
    features, objects = _measured(model, examples)
    predicted = _modelled(model, objects, model.optics.best_zoom(objects, features["spectra"]))
    shape = features["spectra"].shape[1:]
    measured, residual = (
        values[:, : shape.numel()].unflatten(1, shape)
        for values in (flatten(features), flatten(features) - predicted)
    )
    total, missed = (values.mean(1).var(0).mean() for values in (measured, residual))
    noise = (residual.var(0).mean() - missed) / max(1, shape[0] - 1)
    return float(((total - missed) / max(total - noise, total / 4)).nan_to_num().clamp(0, 1))


class _Source:
    """Synthetic objects from a uint8 `pool`, with their zooms and modelled features."""

    def __init__(self, model: SpectrumModel, pool: torch.Tensor, seed: int) -> None:
        self.model, self.pool, self.device = model, pool, pool.device
        self.generator = torch.Generator(self.device).manual_seed(seed)

    def draw(self, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        pool = self.pool
        options: Any = {"generator": self.generator, "device": self.device}
        objects = pool[torch.randint(len(pool), (count,), **options)] / 255
        # The fewer the objects, the further the new ones must stray from them.
        plenty = len(pool) > 2000
        kept, odd = (count // 4, count // 10) if plenty else (count // 8, count // 3)
        objects[kept:] = warp(objects[kept:], self.generator, 1.0 if plenty else 1.5)
        objects[-odd:] = strangers(objects[-odd:], self.generator)
        return objects, self.model.zoom[0] + self.model.zoom[1] * torch.randn(count, **options)

    def features(self, objects: torch.Tensor, log_zoom: torch.Tensor) -> torch.Tensor:
        """Flat features less the centre, each chunk through a diffuser of its own."""
        optics = self.model.optics
        # The same few on every device, so that training meets as many diffusers.
        few = zip(objects.split(CHUNK), log_zoom.split(CHUNK), strict=True)
        parts = (optics(*chunk, optics.weights(self.generator)) for chunk in few)
        return torch.cat([flatten(part) - self.model.centre for part in parts])


def _principal_axes(samples: torch.Tensor) -> torch.Tensor:
    """(feature, CODE) directions of greatest variance, with zeros past the samples' rank."""
    variances, mixtures = torch.linalg.eigh(samples @ samples.T)
    variances, mixtures = variances.flip(0)[:CODE], mixtures.flip(1)[:, :CODE]
    lengths = torch.where(variances > 1e-7 * variances[0], variances.rsqrt(), 0)
    return F.pad(samples.T @ mixtures * lengths, (0, CODE - len(variances)))


@torch.no_grad()
def _describe_noise(
    model: SpectrumModel, examples: Examples, source: _Source, size: int
) -> Lessons:
    """Measure what the optics miss, and return the frames used. A new model gets its basis."""
    features, objects = _measured(model, examples)
    log_zoom = model.optics.best_zoom(objects, features["spectra"])
    modelled = _modelled(model, objects, log_zoom)
    residuals = flatten(features) - modelled
    # Wider than the training positions, so that the model also serves beyond them.
    spread = max(0.02, 1.5 * float(log_zoom.std()), *model.zoom[1:].tolist())
    model.zoom = log_zoom.new_tensor([float(log_zoom.mean()), spread])
    model.usual_envelope = features["envelope"].mean(0)
    spectra = residuals[:, : -(ENVELOPE**2)]
    model.scatter = spectra.square().mean().clamp(1e-4)
    new = not len(model.basis)
    if new:
        model.centre = modelled.mean(0)
        deviation = residuals.std(0)
        deviation = deviation.clamp(0.2 * float(deviation.median()) + 1e-4)
        samples = source.features(*source.draw(size)) / deviation
        axes = _principal_axes(samples)
        model.basis = axes / deviation[:, None]
        total = ((samples @ axes).var(0) + (residuals @ model.basis).var(0)).sqrt().clamp(1)
        model.gain = total.rsqrt() / total.mean().sqrt()
    # Much of the envelope's noise is fixed to the diffuser, and so missing from the residuals.
    blotches = residuals[:, -(ENVELOPE**2) :].std(0)[:, None] * model.basis[-(ENVELOPE**2) :]
    residuals = residuals @ model.basis
    covariance = residuals.T.cov()
    # A few hundred frames give the variances well, and the covariances only roughly.
    trust = len(residuals) / (len(residuals) + CODE / 2)
    covariance = trust * covariance + (1 - trust) * covariance.diag().diag()
    covariance += 2 * blotches.T @ blotches
    if not new:
        share = min(1.0, len(residuals) / 100)
        covariance = share * covariance + (1 - share) * model.noise @ model.noise.T
    covariance.diagonal().add_(1e-3 * covariance.diag().mean() + 1e-6)
    model.offset, model.noise = residuals.mean(0), torch.linalg.cholesky(covariance)
    others = (source.features(objects, log_zoom) + model.centre - modelled) @ model.basis
    factor = torch.linalg.cholesky((covariance + others.T.cov()).double())
    model.whitening = torch.linalg.inv(factor).T.float().contiguous()
    return model.code(features) - model.offset, as_bytes(objects).flatten(1), log_zoom


@torch.no_grad()
def _synthesise(source: _Source, batches: int) -> Lessons:
    parts = []
    for _ in track(range(batches), "Synthesising speckle", batches):
        objects, log_zoom = source.draw(BATCH)
        features = source.features(objects, log_zoom)
        with fast_precision(source.device):
            parts.append((features @ source.model.basis, as_bytes(objects).flatten(1), log_zoom))
    codes, objects, log_zoom = map(torch.cat, zip(*parts, strict=True))
    return codes, objects, log_zoom


@dataclass(frozen=True, eq=False)
class InverseTask:
    """From codes under fresh noise to objects, whose grey edges teach more than binary ones."""

    synthetic: Lessons
    measured: Lessons
    check: tuple[torch.Tensor, torch.Tensor]
    noise: torch.Tensor
    gain: torch.Tensor

    def loss(self, model: Inverse, step: Step) -> torch.Tensor:
        made = step.indices(len(self.synthetic[0]), BATCH - MEASURED)
        real = step.indices(len(self.measured[0]), MEASURED)
        codes, objects, zooms = (
            torch.cat([ours[made], theirs[real]]).to(step.device)
            for ours, theirs in zip(self.synthetic, self.measured, strict=True)
        )
        noise = torch.randn(codes.shape, generator=step.generator, device=step.device)
        with fast_precision(step.device):
            noisy = codes + NOISE_MARGIN * noise @ self.noise.to(noise).T
            logits, log_zoom = model(noisy * self.gain.to(noise))
        zoom_loss = F.smooth_l1_loss(log_zoom / ZOOM_UNIT, zooms / ZOOM_UNIT)
        return F.binary_cross_entropy_with_logits(logits, objects / 255) + 0.02 * zoom_loss

    def validate(self, model: Inverse, device: torch.device) -> dict[str, float]:
        codes, objects = (values.to(device) for values in self.check)
        logits = model(codes * self.gain.to(device))[0]
        loss = F.binary_cross_entropy_with_logits(logits, objects)
        return {"validation_loss": float(loss), "pcc": float(pcc(logits.sigmoid(), objects).mean())}


def _rounds(steps: int | None) -> list[int]:
    return [FIRST_ROUND * 2**n for n in range(ROUNDS)] if steps is None else [steps]


def fit_inverse(
    model: SpectrumModel,
    pool: torch.Tensor,
    examples: Examples,
    held_out: Examples | None,
    steps: int | None,
    rate: float,
    trainer: Trainer,
) -> tuple[Mapping[str, float], ...]:
    """Train the network on the uint8 `pool`, and return its validations.

    Without `steps` it trains in rounds of doubling length, until one gains little on `held_out`.
    Without `held_out`, synthetic frames validate it.
    """
    source = _Source(model, pool, trainer.seed + (held_out is None))
    if not len(model.basis):
        mean = pool[some_rows(len(pool), 4096)].float().mean(0) / 255
        model.network.last.bias.data[:-1] = mean.flatten().logit(1e-3)
    measured = _describe_noise(model, examples, source, size=min(2048, 128 + 2 * (steps or 600)))
    if held_out is None:
        codes, objects, _ = _synthesise(source, 1)
        noise = torch.randn(codes.shape, generator=source.generator, device=source.device)
        check = codes + noise @ model.noise.T, objects / 255
    else:
        features, objects = _measured(model, held_out)
        check = model.code(features) - model.offset, objects.flatten(1)
    records: list[Mapping[str, float]] = []
    best = -math.inf
    for length in _rounds(steps):
        synthetic = _synthesise(source, min(MAX_SYNTHETIC // BATCH, math.ceil(length / REPEATS)))
        task = InverseTask(synthetic, measured, check, model.noise, model.gain)
        title = "Training the spectrum model" + " on all pairs" * (held_out is None)
        history = trainer.fit(model.network, task, title, length, rate, decay=0.1)
        before = {key: records[-1][key] if records else 0 for key in ("step", "seconds")}
        records += [{**r, **{k: r[k] + v for k, v in before.items()}} for r in history.records]
        if history.best["pcc"] < best + WORTH_A_ROUND:
            break
        best = history.best["pcc"]
    return tuple(records)


@torch.no_grad()
def imagined(model: SpectrumModel, count: int, seed: int) -> torch.Tensor:
    """Uint8 objects of the kind that the network has learnt, so that a refresh keeps that kind.

    Random codes give rough objects, and each pass through the optics and back tidies them.
    """
    generator = torch.Generator(model.gain.device).manual_seed(seed)
    noise = torch.randn(count, CODE, generator=generator, device=model.gain.device)
    # `gain` is 1 / √(spread · mean spread) of each code.
    spread = model.gain**-2 / (model.gain**-2).mean().sqrt()
    code = noise * spread * model.basis.any(0)
    for again in (True, False):
        logits = model.network(code * model.gain)[0].view(-1, *model.shape)
        objects = (logits * (2 if model.binary else 1)).sigmoid()
        objects /= objects.amax((1, 2), keepdim=True)
        if again:
            code = (
                _modelled(model, objects, model.zoom[0].expand(count)) - model.centre
            ) @ model.basis
    return as_bytes(objects)


@torch.no_grad()
def choose_refinement(model: SpectrumModel, held_out: Examples) -> None:
    """Keep as much of each refinement as helps on held-out frames, which may be none."""
    features, objects = _measured(model, held_out[some_rows(len(held_out), 24)])
    logits, code, log_zoom = model.estimate(features)
    change, target = model.correction(logits, code, log_zoom), truth(objects, held_out.binary)

    def best(mix: Callable[[float], torch.Tensor]) -> float:
        # The blend will smooth and sharpen the answer, so it is judged as it will be then.
        answers = {share: blurred(mix(share), 0.5) for share in (1.0, 0.5, 0.0)}
        if held_out.binary:
            answers = {share: (6 * answer - 3).sigmoid() for share, answer in answers.items()}
        return max(answers, key=lambda share: float(pcc(answers[share], target).mean()))

    model.refinement.fill_(best(lambda share: (logits + share * change).sigmoid()))
    near = (logits + model.refinement * change).sigmoid()
    freed, gain = model.freed(features, near, log_zoom)
    share = best(lambda share: near.lerp(freed, share))
    model.freedom = gain.new_tensor([share, max(0.02, float(gain.quantile(0.75)))])
    features = _measured(model, held_out)[0]
    model.tilt_rate = tilt_rate(model.optics, model.estimate(features)[0].sigmoid(), model.tiles)
    offsets = model.offsets(features)[1]
    errors = offsets.square().sum(2).mean(1).sqrt() * gain.new_tensor([1, ENVELOPE_MARGIN])
    model.place_error = errors.hypot(max(model.shape) * gain.new_tensor(DIFFUSER_SHIFTS))
