"""Training pairs in memory."""

from dataclasses import dataclass, replace

import torch

from scatterscope.core.progress import track
from scatterscope.reconstruct.features import Features, Sensor
from scatterscope.reconstruct.objects import truth
from scatterscope.reconstruct.pairs import Pairs


@dataclass(frozen=True, eq=False)
class Examples:
    """Features of frames, and for each the number of its object among the uint8 `objects`."""

    features: Features
    objects: torch.Tensor
    shown: torch.Tensor
    binary: bool

    def __len__(self) -> int:
        return len(self.shown)

    def __getitem__(self, rows: torch.Tensor) -> "Examples":
        features = {name: values[rows] for name, values in self.features.items()}
        return replace(self, features=features, shown=self.shown[rows])

    def grey(self, rows: torch.Tensor | slice = slice(None)) -> torch.Tensor:
        """The objects of `rows` as they were shown, from 0 to 1."""
        return self.objects[self.shown[rows]] / 255

    def truth(self, rows: torch.Tensor | slice = slice(None)) -> torch.Tensor:
        """The objects of `rows` as they are to be predicted."""
        return truth(self.grey(rows), self.binary)

    def mean_object(self, rows: torch.Tensor) -> torch.Tensor:
        """The prediction that ignores the frame."""
        return torch.stack([self.truth(part).sum(0) for part in rows.split(1024)]).sum(0) / len(
            rows
        )


def some_rows(count: int, most: int) -> torch.Tensor:
    """Up to `most` of `count` rows, spread over them at random but the same every time."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:most]


def read_features(pairs: Pairs, sensor: Sensor, spectra: bool, device: torch.device) -> Features:
    """The features of all frames, in the main memory."""
    features: Features = {}
    done = 0
    for chunk in track(pairs.frame_chunks(), "Reading frames", pairs.chunk_count):
        for name, values in sensor(chunk.to(device), spectra).items():
            if not done:
                features[name] = torch.empty(len(pairs), *values.shape[1:], dtype=values.dtype)
            features[name][done : done + len(chunk)] = values
        done += len(chunk)
    return features
