"""Training the spectrum model: fit the optics, then learn from objects that were never shown."""

import math

import torch
import torch.nn.functional as F

from scatterscope.core.progress import track
from scatterscope.learn.loop import History
from scatterscope.learn.precision import fast_precision
from scatterscope.learn.schedule import Step
from scatterscope.reconstruct.examples import Examples, some_rows
from scatterscope.reconstruct.features import Features, take
from scatterscope.reconstruct.objects import as_bytes, resize, truth, warp
from scatterscope.reconstruct.optics import CHUNK, OpticsTask
from scatterscope.reconstruct.scores import pcc
from scatterscope.reconstruct.spectral import CODE, ZOOM_UNIT, Inverse, SpectrumModel, flatten
from scatterscope.reconstruct.trainer import Trainer

BATCH = 256
#: The optics have few parameters, and more frames than this add nothing to them.
OPTICS_FRAMES = 600
#: How often training meets each synthetic object, each time under new noise.
REPEATS = 16
MAX_SYNTHETIC = 1_000_000
REAL, NOISE, HARD, WARP, ENV, LR = 0, 1.0, 0.0, 1.0, 0.0, 1.0


def _measured(model: SpectrumModel, examples: Examples) -> tuple[Features, torch.Tensor]:
    """A sample of the frames' features, and their objects on the model's grid."""
    rows, device = some_rows(len(examples), OPTICS_FRAMES), model.zoom.device
    features = take(
        {name: examples.features[name] for name in ("spectra", "envelope")}, rows, device
    )
    return features, resize(examples.grey(rows), model.shape).to(device)


def _modelled(model: SpectrumModel, objects: torch.Tensor, log_zoom: torch.Tensor) -> torch.Tensor:
    chunks = zip(objects.split(CHUNK), log_zoom.split(CHUNK), strict=True)
    return torch.cat([flatten(model.optics(*chunk)) for chunk in chunks])


def fit_optics(model: SpectrumModel, examples: Examples, steps: int, trainer: Trainer) -> None:
    """Alternate between each frame's zoom and the optics that all frames share."""
    features, objects = _measured(model, examples)
    for rate in (0.01,) if len(model.basis) else (0.04, 0.02):
        log_zoom = model.optics.best_zoom(objects, features["spectra"])
        task = OpticsTask(features, objects, log_zoom - log_zoom.mean())
        with torch.no_grad():
            model.optics.affine *= log_zoom.mean().exp()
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
    """Synthetic objects from the model's pool, with their zooms and modelled features."""

    def __init__(self, model: SpectrumModel, seed: int) -> None:
        self.model, self.device = model, model.pool.device
        self.generator = torch.Generator(self.device).manual_seed(seed)

    def draw(self, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        pool, options = self.model.pool, {"generator": self.generator, "device": self.device}
        objects = pool[torch.randint(len(pool), (count,), **options)] / 255
        # The fewer the objects, the further the new ones must stray from them.
        strength = WARP * (1.0 if len(pool) > 2000 else 1.5)
        objects[count // 8 :] = warp(objects[count // 8 :], self.generator, strength)
        return objects, self.model.zoom[0] + self.model.zoom[1] * torch.randn(count, **options)

    def features(self, objects: torch.Tensor, log_zoom: torch.Tensor) -> torch.Tensor:
        """Flat features less the centre, each chunk through a diffuser of its own."""
        optics = self.model.optics
        chunks = zip(objects.split(CHUNK), log_zoom.split(CHUNK), strict=True)
        parts = (optics(*chunk, optics.weights(self.generator)) for chunk in chunks)
        return torch.cat([flatten(part) - self.model.centre for part in parts])


def _principal_axes(samples: torch.Tensor) -> torch.Tensor:
    """(feature, CODE) directions of greatest variance, with zeros past the samples' rank."""
    variances, mixtures = torch.linalg.eigh(samples @ samples.T)
    variances, mixtures = variances.flip(0)[:CODE], mixtures.flip(1)[:, :CODE]
    lengths = torch.where(variances > 1e-7 * variances[0], variances.rsqrt(), 0)
    return F.pad(samples.T @ mixtures * lengths, (0, CODE - len(variances)))


@torch.no_grad()
def _describe_noise(model: SpectrumModel, examples: Examples, source: _Source, size: int) -> None:
    """Measure what the optics miss. A new model also gets its basis here."""
    features, objects = _measured(model, examples)
    log_zoom = model.optics.best_zoom(objects, features["spectra"])
    modelled = _modelled(model, objects, log_zoom)
    residuals = flatten(features) - modelled
    # Wider than the training positions, so that the model also serves beyond them.
    spread = max(0.02, 1.5 * float(log_zoom.std()), *model.zoom[1:].tolist())
    model.zoom = log_zoom.new_tensor([float(log_zoom.mean()), spread])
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
    blotches = residuals[:, -144:].std(0)[:, None] * model.basis[-144:]
    residuals = residuals @ model.basis
    covariance = residuals.T.cov()
    # A few hundred frames give the variances well, and the covariances only roughly.
    trust = len(residuals) / (len(residuals) + CODE / 2)
    covariance = trust * covariance + (1 - trust) * covariance.diag().diag()
    covariance += ENV * blotches.T @ blotches
    if not new:
        share = min(1.0, len(residuals) / 100)
        covariance = share * covariance + (1 - share) * model.noise @ model.noise.T
    covariance.diagonal().add_(1e-3 * covariance.diag().mean() + 1e-6)
    model.offset, model.noise = residuals.mean(0), torch.linalg.cholesky(covariance)
    others = (source.features(objects, log_zoom) + model.centre - modelled) @ model.basis
    factor = torch.linalg.cholesky((covariance + others.T.cov()).double())
    model.whitening = torch.linalg.inv(factor).T.float().contiguous()


class InverseTask:
    """Synthetic codes under fresh noise, to objects."""

    def __init__(
        self, model: SpectrumModel, source: _Source, count: int, held_out: Examples | None, real
    ) -> None:
        objects, zooms, codes = [], [], []
        chunks = math.ceil(count / BATCH) + 1
        with torch.no_grad():
            for _ in track(range(chunks), "Synthesising speckle", chunks):
                shown, log_zoom = source.draw(BATCH)
                features = source.features(shown, log_zoom)
                with fast_precision(source.device):
                    codes.append(features @ model.basis)
                objects.append(as_bytes(shown).flatten(1))
                zooms.append(log_zoom)
            self.noise, self.gain = model.noise.T * model.gain, model.gain
            if held_out is None:
                noise = torch.randn(BATCH, CODE, generator=source.generator, device=source.device)
                self.check = codes[0] * self.gain + noise @ self.noise, objects[0] / 255
            else:
                features, shown = _measured(model, held_out)
                self.check = (model.code(features) - model.offset) * self.gain, shown.flatten(1)
            features, shown = _measured(model, real)
            self.real = (
                (model.code(features) - model.offset) * self.gain,
                shown.flatten(1),
                model.optics.best_zoom(shown, features["spectra"]),
            )
        self.objects, self.zooms, self.codes = (torch.cat(p[1:]) for p in (objects, zooms, codes))

    def loss(self, model: Inverse, step: Step) -> torch.Tensor:
        rows = step.indices(len(self.codes), BATCH)
        codes, objects, zooms = (
            values[rows].to(step.device) for values in (self.codes, self.objects, self.zooms)
        )
        noise = torch.randn(BATCH, CODE, generator=step.generator, device=step.device)
        objects = objects / 255
        codes = codes * self.gain.to(noise)
        if REAL:
            r = torch.randint(len(self.real[0]), (REAL,))
            codes[:REAL], objects[:REAL], zooms[:REAL] = (v[r] for v in self.real)
        objects = objects.lerp((objects > 0.5).float(), HARD)
        with fast_precision(step.device):
            logits, log_zoom = model(codes + NOISE * noise @ self.noise.to(noise))
        zoom_loss = F.smooth_l1_loss(log_zoom / ZOOM_UNIT, zooms / ZOOM_UNIT)
        return F.binary_cross_entropy_with_logits(logits, objects) + 0.02 * zoom_loss

    def validate(self, model: Inverse, device: torch.device) -> dict[str, float]:
        codes, objects = (values.to(device) for values in self.check)
        logits = model(codes)[0]
        loss = F.binary_cross_entropy_with_logits(logits, objects)
        return {"validation_loss": float(loss), "pcc": float(pcc(logits.sigmoid(), objects).mean())}


def fit_inverse(
    model: SpectrumModel,
    examples: Examples,
    held_out: Examples | None,
    steps: int,
    rate: float,
    trainer: Trainer,
) -> History:
    """Train the network on `model.pool`, as the fitted optics would show it."""
    source = _Source(model, trainer.seed + (held_out is None))
    if not len(model.basis):
        with torch.no_grad():
            model.network.last.bias[:-1] = (model.pool / 255).mean(0).flatten().logit(1e-3)
    _describe_noise(model, examples, source, size=min(2048, 128 + 2 * steps))
    task = InverseTask(
        model, source, min(MAX_SYNTHETIC, steps * BATCH // REPEATS), held_out, examples
    )
    return trainer.fit(
        model.network, task, "Training the spectrum model", steps, LR * rate, decay=0.1
    )


@torch.no_grad()
def choose_refinement(model: SpectrumModel, held_out: Examples) -> None:
    """Keep as much of the refinement as helps on held-out frames, which may be none."""
    features, objects = _measured(model, held_out)
    logits, *rest = (part[:64] for part in model.estimate(features))
    change, target = model.correction(logits, *rest), truth(objects[:64], held_out.binary)
    shares = (0.0, 0.5, 1.0)
    scores = [float(pcc((logits + share * change).sigmoid(), target).mean()) for share in shares]
    model.refinement.fill_(shares[scores.index(max(scores))])
