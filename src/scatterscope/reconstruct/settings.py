"""What to train, and for how long."""

from dataclasses import dataclass, replace

from scatterscope.core.errors import InputError, require_choice, require_range
from scatterscope.learn.schedule import steps_for_epochs
from scatterscope.reconstruct.features import DOWNSIZING
from scatterscope.reconstruct.registry import architectures
from scatterscope.reconstruct.unet import BATCH, DESIGNS, Design, training_gigabytes

MOST_GIGABYTES = 8


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None stands for the default, or for the choice of the model that is being refreshed.

    Attributes:
        arch: One of `registry.architectures()`. The default is "spectrum".
        steps: Optimiser steps of each network. By default the spectrum model stops when its
            held-out scores do, and a U-net's steps follow the amount of data.
        epochs: The U-net's budget as passes over the pairs, in place of `steps`.
        holdout: The condition that names the medium, or "none". By default "diffuser".
        binary: Whether to predict the objects cut at half their range, rather than grey levels.
            By default, if their grey lies only along edges.
        refit: After validation, go on training with the held-out rows too.
        bottleneck: Keep the U-net's two fully connected layers.
        skips: Keep the U-net's skip connections.
        downsizing: How the U-net's frames become small: "bin", "crop" or "subsample".
        width: Channels of the U-net's first layer.
        growth: Channels that each of its dense layers adds.
        learning_rate: Of the U-net.
    """

    arch: str | None = None
    steps: int | None = None
    epochs: float | None = None
    holdout: str | None = None
    binary: bool | None = None
    refit: bool = True
    bottleneck: bool = True
    skips: bool = True
    downsizing: str = "bin"
    width: int | None = None
    growth: int | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        if self.arch is not None:
            require_choice("--arch", self.arch, architectures())
        require_choice("--downsizing", self.downsizing, DOWNSIZING)
        limits = {"steps": 1e8, "epochs": 1e5, "width": 512, "growth": 256, "learning_rate": 1}
        for name, most in limits.items():
            if (value := getattr(self, name)) is not None:
                require_range(name.replace("_", " "), value, 0, most, exclusive=True)
        if self.steps is not None and self.epochs is not None:
            raise InputError("Give --steps or --epochs, not both.")

    def check_for(self, arch: str) -> None:
        """Refuse settings that `arch` would ignore, or could not train."""
        plain = Settings()
        for name in ("epochs", "bottleneck", "skips", "width", "growth", "learning_rate"):
            if arch not in DESIGNS and getattr(self, name) != getattr(plain, name):
                raise InputError(f"{name} is a setting of the U-nets. Add --arch unet, or drop it.")
        if self.width or self.growth:
            gigabytes = training_gigabytes(self.design(arch))
            if gigabytes > MOST_GIGABYTES:
                raise InputError(
                    f"A U-net of this width and growth needs up to {gigabytes:,.0f} GB to train, "
                    f"and the limit is {MOST_GIGABYTES} GB. Lower them."
                )

    def design(self, arch: str) -> Design:
        """The U-net of `arch`. The default model falls back on the slim one."""
        preset = DESIGNS.get(arch, DESIGNS["unet"])
        width, growth = self.width or preset.width, self.growth or preset.growth
        return replace(
            preset, width=width, growth=growth, bottleneck=self.bottleneck, skips=self.skips
        )

    def unet_steps(self, arch: str, pairs: int, refresh: bool) -> int:
        if self.steps is not None:
            return self.steps
        if self.epochs is not None or (arch == "unet-paper" and not refresh):
            return steps_for_epochs(self.epochs or 100, pairs, BATCH)
        return min(4000, max(100, steps_for_epochs(20 if refresh else 60, pairs, BATCH)))

    def spectrum_steps(self, refresh: bool) -> int | None:
        """None leaves it to the held-out scores."""
        return self.steps or (600 if refresh else None)
