"""What the raw counts show: saturation, and frames that were never exposed."""

import numpy as np

from scatterscope.core.findings import Finding

#: The top of an 8- to 16-bit converter, also where its counts are shifted up to fill 16 bits.
FULL_SCALES = {2**bits - 1 for bits in (8, 10, 12, 14, 16)} | {65472, 65520, 65532}


class RawCounts:
    """Tallies the frames with the numbers `index`, each once, however often they are read."""

    def __init__(self, name: str, index: np.ndarray) -> None:
        self.name, self.index = name, index
        self.peaks = np.full(len(index), np.nan, np.float32)
        self.top, self.at_top, self.below_top, self.pixels = -np.inf, 0, 0, 0

    def add(self, raw: np.ndarray, start: int) -> None:
        """Note the frames at the positions from `start`."""
        peaks = self.peaks[start : start + len(raw)]
        if not (new := np.isnan(peaks)).any():
            return
        raw = raw if new.all() else raw[new]
        highest = raw.max(axis=tuple(range(1, raw.ndim)))
        if not np.isfinite(highest).all():
            raw = np.nan_to_num(raw, posinf=0, neginf=0)
            highest = raw.max(axis=tuple(range(1, raw.ndim)))
        peaks[new], top = highest, highest.max()
        self.pixels += raw.size
        if top > self.top:
            self.top, self.at_top, self.below_top = float(top), 0, 0
        if top == self.top:
            below = raw != top
            self.at_top += raw.size - int(np.count_nonzero(below))
            self.below_top += int(np.count_nonzero(raw == (raw * below).max()))

    def findings(self) -> list[Finding]:
        """Clipping piles up pixels at the highest value, where any real tail would thin out."""
        findings = []
        piled = self.at_top >= max(20, 3 * self.below_top)
        clipped = self.top in FULL_SCALES and self.at_top > max(2, self.below_top)
        if (piled or clipped) and self.at_top < self.pixels:
            message = (
                f"{self.at_top:,} pixel values ({100 * self.at_top / self.pixels:.2g}%) of "
                f"{self.name} are clipped at {self.top:g}. What lay above that is lost, so results "
                "describe the clipped frames and not the light. Lower the exposure or the gain."
            )
            findings.append(Finding("saturation", message))
        # In photon counts, whose peaks are small, an empty frame is a valid one.
        blank, lit = self.peaks == 0, self.peaks[self.peaks > 0]
        if blank.any() and len(lit) and lit.min() >= 10:
            message = (
                f"{blank.sum():,} frames of {self.name} are all zero, first frame "
                f"{self.index[blank.argmax()]}, as when a recording stops early. They distort "
                "every statistic: leave them out with --slice."
            )
            findings.append(Finding("blank_frames", message))
        return findings
