"""Saturation, seen as a pile of pixels at the highest raw count."""

import numpy as np

from scatterscope.core.findings import Finding

#: The top of an 8- to 16-bit converter, also where its counts are shifted up to fill 16 bits.
FULL_SCALES = {2**bits - 1 for bits in (8, 10, 12, 14, 16)} | {65472, 65520, 65532}


class Saturation:
    """Counts the pixels at the highest value so far, and at the value just below it."""

    def __init__(self) -> None:
        self.top, self.at_top, self.below_top, self.pixels = -np.inf, 0, 0, 0

    def add(self, raw: np.ndarray) -> None:
        self.pixels += raw.size
        top = raw.max()
        if top > self.top:
            self.top, self.at_top, self.below_top = float(top), 0, 0
        if top == self.top:
            self.at_top += np.count_nonzero(raw == top)
            lower = raw * (raw != top)
            self.below_top += np.count_nonzero(raw == lower.max())

    def findings(self, name: str) -> tuple[Finding, ...]:
        piled = self.at_top >= max(20, 3 * self.below_top)
        clipped = self.top in FULL_SCALES and self.at_top > max(2, self.below_top)
        if not (piled or clipped) or self.at_top == self.pixels:
            return ()
        message = (
            f"{self.at_top:,} pixel values ({100 * self.at_top / self.pixels:.2g}%) of {name} are "
            f"clipped at {self.top:g}. What lay above that is lost, so the result describes the "
            "clipped frames and not the light. Lower the exposure or the gain."
        )
        return (Finding("saturation", message),)
