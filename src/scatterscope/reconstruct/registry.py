"""The reconstructors, by the names that `--arch` and model files give them."""

from scatterscope.reconstruct.member import Member
from scatterscope.reconstruct.ridge import Ridge
from scatterscope.reconstruct.spectral import SpectrumModel
from scatterscope.reconstruct.unet import DESIGNS, UNet

#: To add one, write a `Member` and list it here. Files store these names, so never change one.
#: Of a model's members, the first in this order is the one that `explain` looks into.
MEMBERS: dict[str, type[Member]] = {"spectrum": SpectrumModel, "unet": UNet, "ridge": Ridge}


def architectures() -> list[str]:
    """What `--arch` takes: each member's name, and the U-net's other designs."""
    return list(dict.fromkeys([*MEMBERS, *DESIGNS]))
