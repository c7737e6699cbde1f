"""A trained reconstructor: camera frames in, objects out."""

import warnings
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from scatterscope.core.devices import resolve_device
from scatterscope.core.errors import InputError, require_choice
from scatterscope.core.output import PathLike
from scatterscope.frames.loading import load_frames
from scatterscope.frames.options import READING, parse_sequence
from scatterscope.frames.preparation import Preparation
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.stack import Source
from scatterscope.learn.files import open_model, prefixed, section, write_model
from scatterscope.reconstruct import older_formats
from scatterscope.reconstruct.blend import Blend, Outputs
from scatterscope.reconstruct.familiarity import Familiarity
from scatterscope.reconstruct.features import Features, Sensor, take
from scatterscope.reconstruct.live import UsualFrames, screen_live
from scatterscope.reconstruct.objects import CANVAS, Shape, resize, shrunk
from scatterscope.reconstruct.registry import MEMBERS

KIND = "reconstructor"
BATCH = 32
#: A GPU needs many more frames at once to be kept busy.
GPU_BATCH = 256
OUTSIDE = (
    "{} of {} frames lie outside what the model was trained on, so their reconstructions may look "
    "plausible and be wrong."
)
CHECK_THE_BENCH = (
    " Check that the optics, the medium and the objects' kind and place are as in training. If "
    "not, the model needs pairs from the bench as it is now (`reconstruct train --from`)."
)


class Prediction(NamedTuple):
    """Pixels from 0 to 1, and each frame's expected PCC: NaN if it is `outside` the training.

    About one ordinary frame in twenty is `unusual`, so that flag tells only over many frames.
    """

    objects: np.ndarray
    confidence: np.ndarray
    outside: np.ndarray
    unusual: np.ndarray


@dataclass(frozen=True)
class Experience:
    """What a model was trained on. `conditions` lists the combinations that it met, concealed."""

    arch: str
    object_shape: Shape
    binary: bool
    holdout: str | None
    conditions: list[dict[str, str]]


class Reconstructor(nn.Module):
    """Members, blended in one way for a medium that they have seen and in another for a new one."""

    mean_object: torch.Tensor
    fingerprints: torch.Tensor

    def __init__(self, preparation: Preparation, sensor: Sensor, experience: Experience) -> None:
        super().__init__()
        self.preparation, self.sensor, self.experience = preparation, sensor, experience
        self.canvas = shrunk(experience.object_shape, CANVAS)
        self.members = nn.ModuleDict()
        self.usual_frames: UsualFrames | None = None
        self.seen, self.unseen, self.familiarity = Blend(), Blend(), Familiarity()
        self.register_buffer("mean_object", torch.zeros(self.canvas))
        self.register_buffer("fingerprints", torch.empty(0, dtype=torch.int64))

    def __repr__(self) -> str:
        shapes = (*self.preparation.frame_shape, *self.experience.object_shape)
        return "Reconstructor({}: {}×{} frames to {}×{} objects)".format(
            " + ".join(self.members), *shapes
        )

    @property
    def device(self) -> torch.device:
        return self.mean_object.device

    @property
    def batch(self) -> int:
        """The frames that are reconstructed together."""
        return BATCH if self.device.type == "cpu" else GPU_BATCH

    @property
    def lead(self) -> Any:
        """The member whose latent code stands for the model."""
        return self.members[next(n for n in MEMBERS if n in self.members)]

    @property
    def paths(self) -> tuple[str, ...]:
        """What can be blocked. "speckle" is the members beside the spectrum model."""
        beside = "spectrum" in self.members and len(self.members) > 1
        return (*self.lead.paths, *["speckle"] * beside)

    def features(self, prepared: torch.Tensor) -> Features:
        features = self.sensor(prepared.to(self.device), "spectrum" in self.members)
        return take(features, slice(None), self.device)

    @torch.no_grad()
    def strangeness(self, features: Features) -> torch.Tensor:
        """How badly the answer explains each frame or, without optics, how unusual it looks."""
        if "spectrum" in self.members:
            return self.lead.misfit(features)
        return self.familiarity.strangeness(features["small"])

    def recognise(self, features: Features) -> tuple[torch.Tensor, ...]:
        """For each frame: whether its medium was seen, and whether it is outside or unusual."""
        return self.familiarity(features["small"], self.strangeness(features))

    @torch.no_grad()
    def outputs(self, features: Features, names: Any, blocked: str | None = None) -> Outputs:
        """Each named member's own answer, on the canvas."""
        return {
            name: resize(member(features, blocked if member is self.lead else None), self.canvas)
            for name, member in self.members.items()
            if name in names
        }

    @torch.no_grad()
    def infer(self, features: Features, blocked: str | None = None) -> tuple[torch.Tensor, ...]:
        """Pixels on the canvas, confidence and the two flags, as tensors."""
        seen, outside, unusual = self.recognise(features)
        pixels = self.mean_object.new_empty(len(seen), *self.canvas)
        confidence = pixels.new_empty(len(seen))
        for blend, rows in ((self.seen, seen), (self.unseen, ~seen)):
            if rows.any():
                chosen = take(features, rows, self.device)
                if blocked == "speckle":
                    alone = self.outputs(chosen, ["spectrum"])["spectrum"]
                    outputs = dict.fromkeys(blend.members, alone)
                else:
                    outputs = self.outputs(chosen, blend.members, blocked)
                pixels[rows], confidence[rows] = blend(outputs)
        confidence *= self.familiarity.trust(features["small"])
        if "spectrum" in self.members:
            confidence *= self.lead.in_place(features, seen)
        return pixels, confidence.masked_fill(outside, torch.nan), outside, unusual

    def reconstruct(self, prepared: torch.Tensor, blocked: str | None = None) -> Prediction:
        """From a (frame, row, column) stack that is already prepared, with one path `blocked`."""
        if blocked is not None:
            require_choice("The blocked path", blocked, self.paths)
        parts = []
        for frames in prepared.split(self.batch):
            pixels, confidence, outside, unusual = self.infer(self.features(frames), blocked)
            # A uniform frame has no speckle to measure, so nothing else would notice it.
            blank = (frames.amax((1, 2)) == frames.amin((1, 2))).to(self.device)
            pixels = resize(pixels, self.experience.object_shape) * ~blank[:, None, None]
            confidence = confidence.masked_fill(blank, torch.nan)
            parts.append((pixels, confidence, outside | blank, unusual | blank))
        return Prediction(*(torch.cat(part).cpu().numpy() for part in zip(*parts, strict=True)))

    def assess(self, frames: np.ndarray | torch.Tensor, refine: bool = True) -> Prediction:
        """Like `predict`, with the confidence and the flags. A broken frame is `outside`."""
        raw = (
            frames.detach().cpu().numpy()
            if isinstance(frames, torch.Tensor)
            else np.asarray(frames)
        )
        if raw.ndim not in (2, 3) or not raw.size:
            raise InputError(f"Give a frame or a stack of frames, not the shape {raw.shape}.")
        blocked = "refinement" if not refine and "refinement" in self.paths else None
        stack = raw.reshape(-1, *raw.shape[-2:])
        parts = [
            self.reconstruct(
                torch.tensor(screen_live(part, self.preparation, self.usual_frames)), blocked
            )
            for part in np.split(stack, range(self.batch, len(stack), self.batch))
        ]
        joined = map(np.concatenate, zip(*parts, strict=True))
        return Prediction(*(values[0] if raw.ndim == 2 else values for values in joined))

    def predict(self, frames: np.ndarray | torch.Tensor, refine: bool = True) -> np.ndarray:
        """The object of one raw camera frame, or those of a stack, with pixels from 0 to 1.

        Bad pixels are repaired. A blank or half-written frame gets a black image and a warning.
        `refine=False` is several times quicker, and a little less exact.
        """
        prediction = self.assess(frames, refine)
        broken, total = ~prediction.objects.any((-2, -1)), prediction.outside.size
        if broken.any():
            message = "frames are blank, half written or full of NaN, and get a black image."
            warnings.warn(f"{broken.sum()} of {total} {message}", stacklevel=2)
        if count := (prediction.outside & ~broken).sum():
            warnings.warn(OUTSIDE.format(count, total) + CHECK_THE_BENCH, stacklevel=2)
        return prediction.objects

    def open_frames(self, source: Source, **options: Any) -> PreparedFrames:
        """Frames under the training's preparation, save for what `options` replace."""
        steps = self.preparation
        given = {key: value for key, value in options.items() if value is not None}
        frames = load_frames(source, **{k: given[k] for k in READING if k in given})
        if not isinstance(source, PreparedFrames):
            stored: dict[str, Any] = {"bin": steps.bin}
            if frames.stack.shape[1:] == steps.frame_shape:
                stored |= {"region": steps.region, **_corrections(steps, given)}
            frames = load_frames(frames.stack, **stored | given)
        if frames.shape[1:] != self.sensor.shape or frames.bin != steps.bin:
            ours, theirs = (
                "{}×{}".format(*shape) + f" after binning by {factor}" * (factor > 1)
                for shape, factor in (
                    (frames.shape[1:], frames.bin),
                    (self.sensor.shape, steps.bin),
                )
            )
            raise InputError(
                f"{frames.name}: its frames are {ours}, but the model needs {theirs}. Use the "
                "camera region of the training, or --region."
            )
        return frames

    def save(self, out: PathLike, overwrite: bool = False) -> None:
        settings = {
            "preparation": self.preparation.settings(),
            "sensor": asdict(self.sensor),
            "experience": asdict(self.experience),
            "members": {name: member.design for name, member in self.members.items()},
            "usual_frames": self.usual_frames,
            "shares": {"seen": self.seen.members, "unseen": self.unseen.members},
        }
        arrays = {name: torch.tensor(image) for name, image in self.preparation.arrays().items()}
        state = self.state_dict() | self.familiarity.shareable().state_dict(prefix="familiarity.")
        tensors = prefixed(state, "model") | prefixed(arrays, "preparation")
        write_model(out, KIND, settings, tensors, overwrite)

    @classmethod
    def load(cls, path: PathLike, device: str | torch.device = "auto") -> "Reconstructor":
        with open_model(path, KIND) as stored, torch.random.fork_rng(devices=[]):
            weights = section(stored.tensors, "model")
            familiarity = older_formats.migrate(stored.format_version, stored.settings, weights)
            sensor, experience = stored.settings["sensor"], stored.settings["experience"]
            sensor["shape"] = tuple(sensor["shape"])
            experience["object_shape"] = tuple(experience["object_shape"])
            arrays = section(stored.tensors, "preparation")
            preparation = Preparation.restore(stored.settings["preparation"], arrays)
            model = cls(preparation, Sensor(**sensor), Experience(**experience))
            for name, design in stored.settings["members"].items():
                if name not in MEMBERS:
                    raise InputError(
                        f"{path}: needs the reconstructor {name!r}, which this scatterscope lacks. "
                        "Open it with the one that trained it."
                    )
                design["shape"] = tuple(design["shape"])
                model.members[name] = MEMBERS[name].restore(
                    design, model.sensor, model.experience.binary
                )
            shares, usual = stored.settings["shares"], stored.settings["usual_frames"]
            model.usual_frames = usual and UsualFrames(**usual)
            model.seen.members, model.unseen.members = shares["seen"], shares["unseen"]
            model.familiarity = familiarity
            # The training decides the size of these.
            for name, buffer in model.named_buffers():
                if not buffer.numel() and name in weights:
                    buffer.resize_as_(weights[name])
            model.load_state_dict(weights)
        return model.to(resolve_device(device)).eval()


def _corrections(steps: Preparation, given: dict[str, Any]) -> dict[str, np.ndarray]:
    """The stored flat field and background as whole camera frames, which `load_frames` takes."""
    gain = 1.0 if steps.gain is None else steps.gain
    maps = {} if steps.gain is None else {"flat": 1 / steps.gain}
    interleaved = "sequence" in given and "background" in parse_sequence(given["sequence"])
    if steps.background is not None and not interleaved:
        maps["background"] = steps.background / gain
    whole = {name: np.ones(steps.frame_shape, np.float32) for name in maps}
    for name, image in maps.items():
        whole[name][steps.region.rows, steps.region.columns] = image
    return whole
