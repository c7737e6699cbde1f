"""The published method from end to end, for frames at rest and for stepped samples."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from scatterscope.bound.ica import components, rotation, step
from scatterscope.bound.ica.components import Basis
from scatterscope.bound.ica.dependence import chance_dependence, dependence
from scatterscope.bound.ica.histograms import Bins, fisher_information, jackknife
from scatterscope.bound.ica.samples import GROUPS, Shifted, Stepped
from scatterscope.bound.ica.settings import IcaSettings
from scatterscope.bound.information import Fit
from scatterscope.bound.interval import Verdict, judge
from scatterscope.bound.result import BoundResult, Picture
from scatterscope.core.errors import InputError, require_range
from scatterscope.core.findings import Finding
from scatterscope.core.progress import track
from scatterscope.core.units import Scale
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.scene.at_rest import Scene
from scatterscope.scene.policy import sample_findings
from scatterscope.scene.samples import Pair
from scatterscope.stats.correlation import typical_correlation_time

#: Below this p-value the samples are not Gaussian.
SIGNIFICANCE = 1e-6
#: Histograms that have lost so much of their overlap miss a tenth of J, or give no slope at all.
POOR_OVERLAP, NO_OVERLAP = 0.4, 1.0


def _fit_basis(
    samples: Shifted | Stepped, settings: IcaSettings
) -> tuple[Basis, Bins, dict[str, Any]]:
    """Test for Gaussianity, and find the principal or the independent components (S3.1)."""
    fitted = samples.part(reserved=False)
    basis, towards_features = components.whiten(fitted)
    if not len(basis.matrix):
        raise InputError(
            f"{samples.name}: the samples are constant, so they show no noise to take a bound from."
        )
    leading = basis(fitted[: min(len(fitted) // GROUPS, 5000)])[:25]
    correlation_time = typical_correlation_time(leading.T.double().cpu().numpy())
    # The white basis nearest to the pixels shows their law best, and is near ICA's answer.
    local = basis.rotated(towards_features)
    white = local(fitted)
    p_value = components.gaussianity(white, correlation_time)
    automatic = "ica" if p_value < SIGNIFICANCE else "pca"
    record: dict[str, Any] = {
        "basis": automatic if settings.basis == "auto" else settings.basis,
        "gaussianity_p": p_value,
        "features": samples.features,
        "components": len(white),
        "fitted_frames": len(fitted),
        "correlation_time": correlation_time,
        "convergence": None,
    }

    def information(turn: torch.Tensor) -> np.ndarray:
        turned = local.rotated(turn)
        bins = Bins(turned(fitted[:: max(1, len(fitted) // 4096)]), settings.bins)
        counts, steps = samples.probe(turned, bins)
        return np.einsum("sii,si->s", fisher_information(counts, steps), steps**2)

    if record["basis"] == "ica":
        turn, convergence = rotation.fast_ica(white, information)
        basis, record["convergence"] = local.rotated(turn), dataclasses.asdict(convergence)
    return basis, Bins(basis(fitted), settings.bins), record


@dataclass(frozen=True, eq=False)
class _Curve:
    """J at each step by S8 and S10, and jackknife pseudo-values, free of its noise floor."""

    steps: np.ndarray
    fisher: np.ndarray
    pseudo: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray, steps: np.ndarray) -> "_Curve":
        return cls(steps, fisher_information(counts.sum(axis=0), steps), jackknife(counts, steps))

    @property
    def floor(self) -> np.ndarray:
        return self.fisher - self.pseudo.mean(axis=0)

    def _joint(self, matrices: np.ndarray) -> np.ndarray:
        """One figure for all parameters, whatever their units."""
        sizes = np.median(np.einsum("sii->si", self.fisher), axis=0) + 1e-300
        return np.einsum("...ii,i->...", matrices, 1 / sizes)

    def _noise(self) -> np.ndarray:
        spread, groups = self._joint(self.pseudo - self.pseudo.mean(axis=0)), len(self.pseudo)
        return spread.T / np.sqrt(groups * (groups - 1))

    def first(self, counts: np.ndarray) -> "_Curve":
        """The curve of the first groups, which are too few to tell their own noise."""
        fisher, ratio = fisher_information(counts.sum(axis=0), self.steps), GROUPS / len(counts)
        spread = (self.pseudo - self.pseudo.mean(axis=0)) * np.sqrt(ratio)
        return _Curve(self.steps, fisher, fisher - ratio * self.floor + spread)

    def choose(self, given: float | None) -> tuple[int, str]:
        steps = self.steps[:, 0]
        if given is not None:
            return int(np.abs(steps - given).argmin()), "given"
        curve, floor = self._joint(self.fisher), self._joint(self.floor)
        return step.choose_step(steps, curve, floor, self._noise())

    def noisy(self, index: int) -> bool:
        return bool((np.diag(self.floor[index]) > step.NOISY * np.diag(self.fisher[index])).any())

    def value(self, index: int) -> np.ndarray:
        """The published J, or J less its floor where that is no longer small."""
        return self.fisher[index] - self.floor[index] * self.noisy(index)

    def step_error(self, index: int) -> np.ndarray:
        """The range of the bound over the trusted steps, as a share of the bound (S3.5)."""
        trusted = step.trusted_steps(
            self.steps[:, 0], self._joint(self.fisher), self._noise(), index
        )
        bounds = np.einsum("sii->si", self.fisher[trusted]).clip(1e-300) ** -0.5
        return np.ptp(bounds, axis=0) / bounds[0]


def _sample_sizes(
    counts: np.ndarray, whole: _Curve, names: Sequence[str], frames: int, given: float | None
) -> pd.DataFrame:
    """The curves, and the step that each leads to, for a quarter, half and all of the frames."""
    tables = []
    for groups in (GROUPS // 4, GROUPS // 2, GROUPS):
        curve, steps = whole.first(counts[:groups]), whole.steps
        chosen, _ = curve.choose(given)
        for i, name in enumerate(names):
            columns = {
                "frames": frames * groups // GROUPS,
                "parameter": name,
                "step": steps[:, i],
                "fisher": curve.fisher[:, i, i],
                "noise_floor": curve.floor[:, i, i],
                "chosen": np.arange(len(steps)) == chosen,
            }
            tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def _overlap_lost(counts: np.ndarray) -> float:
    """Σ (√p⁺ − √p⁻)² of the components that carry J. It is 2 for histograms that do not overlap."""
    roots = np.sqrt(counts / counts.sum(axis=-1, keepdims=True))
    distances = ((roots[:, 1] - roots[:, 0]) ** 2).sum(axis=-1)
    return float(((distances**2).sum(axis=1) / (distances.sum(axis=1) + 1e-300)).max())


def _verdict(curve: _Curve, index: int, names: Sequence[str], error: np.ndarray) -> Verdict:
    fisher, nothing = curve.value(index), np.zeros((len(names),) * 2)
    fit = Fit(0, fisher, nothing, curve.pseudo[:, index], nothing, nothing[None][:0], 1.0, nothing)
    kept_floor = np.diag(fisher - curve.pseudo[:, index].mean(axis=0)) / (np.diag(fisher) + 1e-300)
    allowance, excess = (1 + error) ** 2 - 1, 1 - (1 - kept_floor.clip(0)) / (1 + error) ** 2
    return judge(fit, allowance, excess, names, np.ones(len(names)))


def _findings(
    record: dict[str, Any], curve: _Curve, index: int, losses: Sequence[float]
) -> list[Finding]:
    """`losses` has the overlap that is lost at each step."""
    lost, smaller_helps = losses[index], index > 0 and losses[0] <= NO_OVERLAP
    half, whole = (np.array(record["by_frames"][place]["fisher"]) for place in (1, 2))
    change = float(np.abs(half / (whole + 1e-300) - 1).max())
    floor = float((np.diag(curve.floor[index]) / (np.diag(curve.fisher[index]) + 1e-300)).max())
    dependent = record["largest_dependence"] - record["chance_dependence"]
    fit = record["convergence"] or {}
    checks = {
        "noise_floor_removed": (
            curve.noisy(index),
            f"Noise in the histograms makes up {min(floor, 1):.0%} of the information that the ICA "
            "method finds at this step, so it was subtracted. diagnostics.published_fisher keeps "
            "it. More frames would lower it.",
        ),
        "step_too_large": (
            lost > POOR_OVERLAP,
            "The ICA method's histograms on the two sides of the step overlap too little for a "
            "slope, so "
            + (
                "it gives no bound. "
                if lost > NO_OVERLAP
                else f"it misses about {lost / 4:.0%} of the information. "
            )
            + (
                "Use a smaller step."
                if smaller_helps
                else "The smallest step is too large for data as clean as these."
            ),
        ),
        "ica_not_converged": (
            fit.get("stopped") == "limit",
            f"After {fit.get('iterations')} iterations neither the independent components nor "
            "their information had settled, as happens when frames are nearly Gaussian. Compare "
            "with --ica-basis pca.",
        ),
        "dependent_components": (
            dependent > 1,
            f"One of the ICA method's components shares {dependent:.2g} times its entropy with "
            "the others, beyond chance. The method adds up their information as if they were "
            "independent, so its bound may be too small or too large.",
        ),
        "few_frames_for_basis": (
            record["fitted_frames"] < 10 * record["components"],
            f"The ICA method fitted {record['components']:,} components on only "
            f"{record['fitted_frames']:,} frames. They stay correlated on the other frames, so its "
            "bound is too small. Record more frames, or bin them more coarsely.",
        ),
        "depends_on_sample_size": (
            change > 0.2 and (whole > 0).all(),
            f"With half of the frames, the ICA method's information differs by {change:.0%}, so "
            "it has not settled. Record more frames.",
        ),
    }
    return [Finding(code, message) for code, (found, message) in checks.items() if found]


def _analyse(
    samples: Shifted | Stepped, steps: np.ndarray, names: Sequence[str], settings: IcaSettings
) -> dict[str, Any]:
    """The fields of the result. `steps` are those of `samples`, in the result's unit."""
    if settings.step is not None:
        require_range("--ica-step", settings.step, 0.5 * steps[0, 0], 1.05 * steps[-1, 0])
    basis, bins, record = _fit_basis(samples, settings)
    groups = track(range(GROUPS), "Histograms", GROUPS)
    counts = np.stack([samples.counts(basis, bins, group) for group in groups])
    curve = _Curve.of(counts, steps)
    index, regime = curve.choose(settings.step)
    error = curve.step_error(index)
    table = _sample_sizes(counts, curve, names, samples.frames, settings.step)

    for _ in track([None], "Dependence between components", 1):
        reserved = torch.cat([basis(chunk) for chunk in samples.part(reserved=True).split(8192)], 1)
        ratios, chance = dependence(reserved), chance_dependence(reserved)
    record |= {
        "regime": regime,
        "step": steps[index],
        "published_fisher": curve.fisher[index],
        "noise_floor": np.diag(curve.floor[index]),
        "step_error": error,
        "by_frames": [
            {"frames": int(rows["frames"].iloc[0])}
            | {k: rows[k].tolist() for k in ("step", "fisher")}
            for _, rows in table[table["chosen"]].groupby("frames")
        ],
        "reserved_frames": reserved.shape[1],
        "largest_dependence": float((ratios.sum(axis=1) - np.diag(ratios)).max()),
        "chance_dependence": chance * (len(ratios) - 1),
    }
    losses = [_overlap_lost(of_step) for of_step in counts.sum(axis=0)]
    verdict = (
        Verdict.none(len(names), ())
        if losses[index] > NO_OVERLAP
        else _verdict(curve, index, names, error)
    )
    findings = [
        *_findings(record, curve, index, losses),
        *sample_findings(samples.frames, record["correlation_time"]),
    ]
    edge = len(ratios) - 0.5
    return vars(verdict) | {
        "findings": (*verdict.findings, *findings),
        "frames": samples.frames,
        "effective_frames": samples.frames / record["correlation_time"],
        "diagnostics": record,
        "tables": {"by_step": table},
        "pictures": {"dependence": Picture(ratios, (-0.5, edge, edge, -0.5))},
    }


def _result(names: Sequence[str], settings: IcaSettings, **fields: Any) -> BoundResult:
    options = {f"ica_{key}": value for key, value in dataclasses.asdict(settings).items()}
    return BoundResult(parameters=tuple(names), method="ica", settings=options, **fields)


def ica_at_rest(
    scene: Scene, scale: Scale, settings: IcaSettings, device: torch.device
) -> BoundResult:
    """The bound on x and y, from frames of a target at rest that are binned and then shifted."""
    names, frames, findings = ("x", "y"), scene.frames.view.frames, list(scene.findings)
    findings += frames.findings
    if scene.shares.static > 0.05:
        message = (
            f"A static pattern has {scene.shares.static:.0%} of the target's squared slope. The "
            "ICA method shifts it along with the target, so its bound is too small."
            + " Remove the pattern with --background or --flat."
            * (scene.background is None)
        )
        findings.append(Finding("static_background", message))
    if scene.target is None:
        counted = {"frames": len(frames), "effective_frames": float(len(frames))}
        fields = vars(Verdict.none(2, findings)) | counted
    else:
        samples = Shifted(scene, scene.target, device)
        pixel = frames.bin * scale.per_pixel
        fields = _analyse(samples, samples.steps * pixel, names, settings)
        chosen = fields["diagnostics"]["step"][0] / pixel
        if abs(chosen - round(chosen)) > 0.01 and any(fields["crb"]):
            message = (
                f"The ICA method's step is {chosen:.2g} binned pixels. Interpolation smooths the "
                "pixels' noise, so its bound may be too small, by up to a factor of two."
                + f" A step of one whole pixel, --ica-step {pixel:.4g}, avoids that."
                * (settings.step is None)
            )
            findings.append(Finding("interpolated_step", message))
        if fields["diagnostics"]["basis"] == "pca":
            message = (
                "The ICA method used principal components. If the target also changes the noise's "
                "strength or grain, they miss most of that, and its bound is too large."
            )
            findings.append(Finding("correlations_unseen", message))
        fields["findings"] = (*findings, *fields["findings"])
    return _result(names, settings, units=(scale.unit,) * 2, scale=str(scale), **fields)


def ica_stepped(
    pairs: Sequence[Pair],
    centre: PreparedFrames | None,
    units: Sequence[str],
    scale: str,
    settings: IcaSettings,
    device: torch.device,
) -> BoundResult:
    """The bound from samples at θ ± Δθ. Several steps for each parameter let it choose one."""
    samples = Stepped(pairs, centre, device)
    fields = _analyse(samples, samples.steps, samples.names, settings)
    return _result(samples.names, settings, units=tuple(units), scale=scale, **fields)
