"""A preset with some of its settings changed, by name."""

import dataclasses
from collections.abc import Mapping
from itertools import product
from typing import Any, TypeVar

from scatterscope.core.errors import InputError, require_choice
from scatterscope.simulate.camera import Camera
from scatterscope.simulate.protocol import Bench, Position, Protocol
from scatterscope.simulate.target import TargetBench

AnyBench = TypeVar("AnyBench", bound=Bench | TargetBench)


def with_settings(bench: AnyBench, settings: Mapping[str, Any]) -> AnyBench:
    """Change settings of `bench` and of its camera. None keeps the preset's value."""
    own = {field.name for field in dataclasses.fields(bench)}
    cameras = {field.name for field in dataclasses.fields(Camera)}
    given = {name: value for name, value in settings.items() if value is not None}
    for name in given:
        require_choice("A setting of this bench", name, sorted(own | cameras))
    camera = dataclasses.replace(
        given.pop("camera", bench.camera), **{name: given.pop(name) for name in cameras & {*given}}
    )
    return dataclasses.replace(bench, camera=camera, **given)


def with_plan(
    protocol: Protocol,
    *,
    objects: int | None = None,
    unseen_objects: int | None = None,
    diffusers: int | None = None,
    unseen_diffusers: int | None = None,
    displacements: list[float] | None = None,
    defoci: list[float] | None = None,
    train_at: list[Position] | None = None,
) -> Protocol:
    """Change a protocol. Counts that are not given keep the preset's proportions.

    Args:
        objects: How many objects are shown. Default: the preset's number, or all of your images.
        unseen_objects: How many of the objects, the last ones, are kept for testing.
        diffusers: How many diffusers or fibres the objects are seen through.
        unseen_diffusers: How many of those, the last ones, are kept for testing.
        displacements: Move the diffuser this far along the light, in µm.
        defoci: Move the camera this far along the light, in µm. Each is combined with each
            displacement.
        train_at: A displacement and a defocus to train at. Default: the first combination.
    """
    objects = protocol.objects if objects is None else objects
    if unseen_objects is None:
        unseen_objects = -(-objects * protocol.unseen_objects // protocol.objects) * (objects > 1)
    retested = -(-objects * protocol.retested_objects // protocol.objects)
    diffusers = protocol.diffusers if diffusers is None else diffusers
    if unseen_diffusers is None:
        unseen_diffusers = min(protocol.unseen_diffusers, diffusers - 1)
    train, test = protocol.train_positions, protocol.test_positions
    if displacements or defoci:
        test = tuple(product(displacements or [0.0], defoci or [0.0]))
        train = test[:1]
    if train_at and any(len(position) != 2 for position in train_at):
        raise InputError(
            f"A training position is two numbers, a displacement and a defocus, but got {train_at}."
        )
    return Protocol(
        objects,
        unseen_objects,
        min(retested, objects - unseen_objects),
        diffusers,
        unseen_diffusers,
        tuple(train_at) if train_at else train,
        test,
    )
