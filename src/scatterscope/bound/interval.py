"""From an estimate of J to the bound, its interval, and the parameters that have none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from scatterscope.bound.information import Fit
from scatterscope.core.findings import Finding


@dataclass(frozen=True, eq=False)
class Verdict:
    """The fields of a result that follow from J."""

    fisher: np.ndarray
    crb: tuple[float | None, ...]
    crb_interval: tuple[tuple[float, float] | None, ...]
    crb_attained: tuple[float | None, ...]
    findings: tuple[Finding, ...]

    @classmethod
    def none(cls, parameters: int, findings: Sequence[Finding]) -> "Verdict":
        nothing = (None,) * parameters
        return cls(np.zeros((parameters,) * 2), nothing, nothing, nothing, tuple(findings))

    def fields(self, findings: Sequence[Finding] = ()) -> dict[str, Any]:
        """Keyword arguments for a result, with further `findings` after its own."""
        return {**vars(self), "findings": (*self.findings, *findings)}


def judge(
    fit: Fit, allowance: np.ndarray, excess: np.ndarray, names: Sequence[str], units: np.ndarray
) -> Verdict:
    """Sampling error aside, J may lie above the fit by the share `allowance`, or below by `excess`.

    `units` holds the size, in the result's unit, of one step of each slope.

    With the others unknown, parameter i has the information 1/(J⁻¹)ᵢᵢ = dᵀJd, where d is column i
    of J⁻¹ scaled to dᵢ = 1. A parameter that the frames do not depend on is left out of J⁻¹.
    """
    findings = []
    seen = np.diag(fit.fisher) > 3 * fit.error()
    for name in np.array(names)[~seen]:
        message = (
            f"The information about {name} is within three standard errors of zero, so it has no "
            "bound. Check that the frames depend on it, or record more frames."
        )
        findings.append(Finding("no_information", message))
    directions = np.eye(len(names))
    for index in np.flatnonzero(seen).tolist():
        others = seen & (np.arange(len(names)) != index)
        block = fit.fisher[np.ix_(others, others)]
        scale = np.sqrt(np.diag(block))
        inverse = np.linalg.pinv(block / np.outer(scale, scale), 1e-6) / np.outer(scale, scale)
        directions[others, index] = -inverse @ fit.fisher[others, index]
    information, attained = (
        np.einsum("ia,ij,ja->a", directions, matrix, directions)
        for matrix in (fit.fisher, fit.attained)
    )
    error = fit.error(directions)
    apart = (information > 3 * error) & (information > 1e-4 * np.diag(fit.fisher))
    if (confused := seen & ~apart).any():
        message = (
            f"{' and '.join(np.array(names)[confused])} change the frames in the same way and "
            "cannot be told apart, so they have no bound. Ask for one of them, with the rest fixed."
        )
        findings.append(Finding("confounded_parameters", message))

    spread = special.stdtrit(len(fit.influences) - 1, 0.975) * error
    crb, intervals, reached = [], [], []
    for index, known in enumerate(seen & apart):
        j, unit = information[index], units[index]
        most = j * (1 + allowance[index]) + spread[index]
        least = max(j * (1 - excess[index]) - spread[index], j / 100)
        crb.append(float(unit / np.sqrt(j)) if known else None)
        intervals.append(
            (float(unit / np.sqrt(most)), float(unit / np.sqrt(least))) if known else None
        )
        positive = known and attained[index] > 0
        reached.append(float(unit / np.sqrt(attained[index])) if positive else None)
    fisher = fit.fisher / np.outer(units, units)
    return Verdict(fisher, tuple(crb), tuple(intervals), tuple(reached), tuple(findings))
