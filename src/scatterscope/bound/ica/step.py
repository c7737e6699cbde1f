"""The choice of the step on the curve of J against it (S3.4), and the error that leaves (S3.5)."""

import numpy as np

#: Points of the second derivative over which its fluctuation is taken.
WINDOW = 5
#: A step is dominated by noise where the floor is more than this share of J.
NOISY = 0.1


def _second_derivative(steps: np.ndarray, curve: np.ndarray) -> np.ndarray:
    """At all steps but the first and the last."""
    return 2 * np.diff(np.diff(curve) / np.diff(steps)) / (steps[2:] - steps[:-2])


def minima(curve: np.ndarray, noise: np.ndarray) -> list[int]:
    """The local minima from which the curve rises again by more than its noise.

    `noise` has a row for each step, such that noise @ noise.T is the curve's covariance.
    """
    found, extreme, falling = [], 0, True
    for index in range(1, len(curve)):
        change = (curve[index] - curve[extreme]) * (1 if falling else -1)
        if change < 0:
            extreme = index
        elif change > 3 * np.linalg.norm(noise[index] - noise[extreme]):
            found += [extreme] * falling
            extreme, falling = index, not falling
    # A curve that rises from its first point has no minimum there.
    return [index for index in found if index > 0]


def threshold_step(steps: np.ndarray, curve: np.ndarray) -> int:
    """Where the second derivative starts to fluctuate ten times more than at the largest steps."""
    bend = _second_derivative(steps, curve)
    window = min(WINDOW, len(bend))
    spread = np.lib.stride_tricks.sliding_window_view(bend, window).std(axis=1)
    rough = np.flatnonzero(spread > 10 * spread[-1])
    return 1 + (int(rough[-1]) + window // 2 if len(rough) else 0)


def choose_step(
    steps: np.ndarray, curve: np.ndarray, floor: np.ndarray, noise: np.ndarray
) -> tuple[int, str]:
    """The index of the step at the onset of the plateau, and the regime that led to it."""
    quiet = floor <= NOISY * curve
    if len(steps) < WINDOW:
        return (int(quiet.argmax()) if quiet.any() else len(steps) - 1), "given"
    if dips := minima(curve, noise):
        return dips[0], "oscillation"
    # Where noise dominates, it also changes the sign of the second derivative.
    straight = (_second_derivative(steps, curve) <= 0) & quiet[1:-1]
    if straight.any():
        return 1 + int(straight.argmax()), "plateau"
    return threshold_step(steps, curve), "no plateau"


def trusted_steps(steps: np.ndarray, curve: np.ndarray, noise: np.ndarray, chosen: int) -> slice:
    """From the chosen step to the next minimum or, without one, to twice the step."""
    later = [index for index in minima(curve, noise) if index > chosen]
    last = later[0] if later else np.searchsorted(steps, 2.001 * steps[chosen]) - 1
    return slice(chosen, last + 1)
