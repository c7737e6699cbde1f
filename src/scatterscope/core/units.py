"""The conversion from unbinned camera pixels to the unit of a result."""

from dataclasses import dataclass

from scatterscope.core.errors import InputError, require_range


@dataclass(frozen=True)
class Scale:
    """Lengths are unbinned camera pixels or, given `pixel_size`, micrometres at the target."""

    pixel_size: float | None = None
    magnification: float = 1.0

    def __post_init__(self) -> None:
        require_range("magnification", self.magnification, 0, exclusive=True)
        if self.pixel_size is not None:
            require_range("pixel size", self.pixel_size, 0, exclusive=True)
        elif self.magnification != 1:
            raise InputError("A magnification needs the camera's pixel size: add --pixel-size UM.")

    @property
    def unit(self) -> str:
        return "px" if self.pixel_size is None else "um"

    @property
    def per_pixel(self) -> float:
        """The length of one unbinned camera pixel, in `unit`."""
        return 1.0 if self.pixel_size is None else self.pixel_size / self.magnification

    def __str__(self) -> str:
        if self.pixel_size is None:
            return "unbinned camera pixels"
        return (
            f"{self.per_pixel:.4g} µm at the target per camera pixel "
            f"({self.pixel_size:g} µm pixels / magnification {self.magnification:g})"
        )
