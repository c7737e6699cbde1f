"""The choices that the published method leaves open."""

from dataclasses import dataclass

from scatterscope.core.errors import require_choice, require_range


@dataclass(frozen=True)
class IcaSettings:
    """`basis` overrides the Gaussianity test, and `step` the automatic step, in the result's unit.

    The paper does not state its number of `bins`. Twenty keep 98% of a Gaussian's information.
    """

    basis: str = "auto"
    bins: int = 20
    step: float | None = None

    def __post_init__(self) -> None:
        require_choice("--ica-basis", self.basis, ("auto", "pca", "ica"))
        require_range("--ica-bins", self.bins, 2, 100)
        if self.step is not None:
            require_range("--ica-step", self.step, 0, exclusive=True)
