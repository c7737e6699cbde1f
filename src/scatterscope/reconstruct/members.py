"""Which members a model gets, and how they are blended: validation decides."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from scatterscope.core.findings import Finding
from scatterscope.reconstruct import spectral, synthesis
from scatterscope.reconstruct.blend import Outputs
from scatterscope.reconstruct.examples import Examples, some_rows
from scatterscope.reconstruct.familiarity import SUMMARISED
from scatterscope.reconstruct.features import Features, take
from scatterscope.reconstruct.holdout import Holdout
from scatterscope.reconstruct.model import BATCH, Reconstructor
from scatterscope.reconstruct.objects import duplicates, resize, shrunk
from scatterscope.reconstruct.optics import find_affine
from scatterscope.reconstruct.registry import MEMBERS
from scatterscope.reconstruct.scores import pcc
from scatterscope.reconstruct.settings import Settings
from scatterscope.reconstruct.trainer import Trainer
from scatterscope.reconstruct.unet import DESIGNS, Design, UNet, UNetTask

#: Shares of the held-out spectra's variance that the forward model must explain: for the spectrum
#: model to be trained at all, and for it to be relied on through a medium that was never seen.
USABLE, TRUSTED = 0.3, 0.7
#: With fewer held-out frames than this, a refreshed model keeps its blends.
FEWEST_TO_CALIBRATE = 20
#: The optics miss a new diffuser's spectra by up to this many times as much as their own's.
UNTRIED_MEDIUM = 1.7


class Members:
    """One training of `model`, in place. It is a refresh if the model has members already."""

    def __init__(
        self,
        model: Reconstructor,
        settings: Settings,
        trainer: Trainer,
        examples: Examples,
        split: Holdout,
        extra: torch.Tensor,
    ) -> None:
        self.model, self.settings, self.trainer = model, settings, trainer
        self.examples, self.split, self.extra = examples, split, extra
        self.members: Any = model.members
        self.arch, self.refresh = model.experience.arch, len(model.members) > 0
        self.fitted, self.held_out = examples[split.fit], examples[split.check]
        self.features = take(self.held_out.features, slice(None), trainer.device)
        self.truth = self.held_out.truth().to(trainer.device)
        self.new_medium = split.new_medium.to(trainer.device)
        groups = {"unseen medium": self.new_medium, "seen medium": ~self.new_medium}
        self.groups = {name: rows for name, rows in groups.items() if rows.any()}
        self.explained: float | None = None
        self.findings: list[Finding] = []
        self.history: tuple[Mapping[str, float], ...] = ()
        self._known: Outputs = {}
        self.earlier = copy.deepcopy(model) if self.refresh else None

    def train(self, test_objects: torch.Tensor) -> list[dict[str, Any]]:
        """Return the validation scores."""
        self._pool = self._objects_to_synthesise(test_objects)
        if self.refresh:
            self._adapt_unet()
            self._fit(list(self.members), self.fitted, self.held_out)
        else:
            self._choose()
        self._summarise(self.fitted)
        if not self.refresh or len(self.held_out) >= FEWEST_TO_CALIBRATE:
            self._calibrate()
        validation = self._validate()
        if self.settings.refit:
            self._fit(list(self.members), self.examples, None)
            self._summarise(self.examples)
        return validation

    def _choose(self) -> None:
        """The member that `arch` names. The default adds others where validation calls for them."""
        if self.arch != "spectrum":
            self._add("unet" if self.arch in DESIGNS else self.arch)
            return
        self._add("ridge", "spectrum")
        if (self.explained or 0) >= TRUSTED:
            scores = {name: pcc(o, self.truth) for name, o in self._outputs().items()}
            lead = scores["spectrum"] - scores["ridge"]
            if all(lead[rows].mean() > 0.02 for rows in self.groups.values()):
                del self.members["ridge"]
                return
        else:
            message = (
                f"The forward model explains only {self.explained:.0%} of how the held-out spectra "
                "vary, as with a fibre, a thick medium or an incoherent source. The model leans on "
                "the speckle pattern itself, and may fail once the medium changes"
            )
            if self.new_medium.any():
                message += ": see its validation on the unseen medium."
            else:
                message += ": evaluate it on a changed one."
            self.findings.append(Finding("forward_model_rejected", message))
        self._add("unet")

    def _add(self, *names: str) -> None:
        """Build these members, and fit them to the rows that are not held out."""
        model = self.model
        for name in names:
            if name == "spectrum":
                grid = shrunk(model.canvas, model.sensor.grid)
                rows = some_rows(len(self.fitted), 32)
                objects = resize(self.fitted.grey(rows), grid)
                start = find_affine(model.sensor, objects, self.fitted.features["spectra"][rows])
                binary = model.experience.binary
                self.members[name] = spectral.SpectrumModel(model.sensor, grid, start, binary)
            elif name == "unet":
                design = self.settings.design(self.arch)
                self.members[name] = UNet(model.sensor.size, model.canvas, design)
            else:
                self.members[name] = MEMBERS[name].new(model.sensor, model.canvas)
        self._fit(list(names), self.fitted, self.held_out)

    def _adapt_unet(self) -> None:
        """A refresh may drop the skip connections, and keep the rest of the weights."""
        if self.arch in DESIGNS and not self.settings.skips:
            trained = self.members["unet"]
            design = replace(Design(**trained.design["design"]), skips=False)
            self.members["unet"] = UNet(self.model.sensor.size, self.model.canvas, design)
            self.members["unet"].adopt(trained)

    def _objects_to_synthesise(self, test_objects: torch.Tensor) -> torch.Tensor:
        """The extra objects on the spectrum model's grid and, in a refresh, imagined ones."""
        grid = shrunk(self.model.canvas, self.model.sensor.grid)
        pool = _on_grid(self.extra, grid)
        if "spectrum" not in self.members:
            return pool
        held = synthesis.imagined(self.members["spectrum"], 1024, self.trainer.seed).cpu()
        return torch.cat([held[~duplicates(held, test_objects)], pool])

    def _share(self, steps: int, held_out: Examples | None, first: float) -> int:
        """The steps of this stage: the `first` share before validation, and the rest after it."""
        share = 1 - first if held_out is None else first if self.settings.refit else 1
        return max(1, round(steps * share))

    def _fit(self, names: list[str], examples: Examples, held_out: Examples | None) -> None:
        self.model.to(self.trainer.device)
        # These two share their budgets between the stages, as the settings say.
        staged = {"spectrum": self._fit_spectrum, "unet": self._fit_unet}
        for name in names:
            if name in staged:
                staged[name](examples, held_out)
            else:
                earlier = self.earlier.members[name] if self.earlier else None
                self.members[name].fit(examples, held_out, self.trainer, earlier)

    def _fit_unet(self, examples: Examples, held_out: Examples | None) -> None:
        """Li et al. train once, by plain Adam on all pairs, and so does `unet-paper` in the end.

        Its shorter training before that serves only to validate and calibrate.
        """
        network, as_paper = self.members["unet"], self.arch == "unet-paper"
        budget = self.settings.unet_steps(self.arch, len(self.examples), self.refresh)
        steps = self._share(budget, held_out, 0.4)
        if as_paper and held_out is not None:
            self._first_weights = copy.deepcopy(network.state_dict())
        elif as_paper:
            steps = budget
            network.load_state_dict(self._first_weights)
        history = self.trainer.fit(
            network,
            UNetTask(examples, self.held_out),
            "Training the U-net" + (" on all pairs" if held_out is None else ""),
            steps,
            self.settings.learning_rate
            or (1e-3 if as_paper else 3e-3) / (5 if self.refresh else 1),
            decay=0 if as_paper else 0.05,
            validations=10 if held_out is not None else 4,
            constant=as_paper,
            # Rows that it trains on cannot choose its weights.
            keep_last=as_paper or held_out is None,
        )
        self.history = self.history or history.records

    def _fit_spectrum(self, examples: Examples, held_out: Examples | None) -> None:
        member = self.members["spectrum"]
        own = _on_grid(examples.objects[examples.shown.unique()], member.shape)
        pool = self._pool
        if held_out is not None:
            pool = pool[~duplicates(pool, held_out.objects[held_out.shown.unique()])]
        pool = torch.cat([pool, own]).unique(dim=0).to(self.trainer.device)
        budget = self.settings.spectrum_steps(self.refresh)
        # The optics have few parameters, and more frames than this add nothing to them.
        examples = examples[some_rows(len(examples), min(600, 64 + (budget or 1200) // 2))]
        synthesis.fit_optics(member, examples, min(400, 20 + (budget or 1200) // 6), self.trainer)
        if held_out is not None:
            self.explained = synthesis.explained_variance(member, held_out)
            if self.explained < USABLE and not self.refresh:
                del self.members["spectrum"]
                return
        steps = budget and self._share(budget, held_out, 0.2)
        if steps is None and held_out is None:
            # Training on all rows takes as long as the held-out scores went on rising.
            steps = int(self.history[-1]["step"])
        rate = 3e-4 if self.refresh else 2e-3
        history = synthesis.fit_inverse(member, pool, examples, held_out, steps, rate, self.trainer)
        if held_out is not None:
            self.history = history
            if not self.refresh or len(held_out) >= FEWEST_TO_CALIBRATE:
                synthesis.choose_refinement(member, held_out)

    def _batches(self) -> list[Features]:
        starts = range(0, len(self.held_out), BATCH)
        return [take(self.features, slice(n, n + BATCH), self.trainer.device) for n in starts]

    def _outputs(self) -> Outputs:
        """Each member's answers for the held-out frames, worked out once."""
        known = self._known
        for name in self.members.keys() - known.keys():
            known[name] = torch.cat([self.model.outputs(b, [name])[name] for b in self._batches()])
        return {name: known[name] for name in self.members}

    def _summarise(self, examples: Examples) -> None:
        rows = some_rows(len(examples), SUMMARISED)
        small, objects = examples.features["small"][rows], len(examples.shown[rows].unique())
        earlier = self.earlier.familiarity if self.earlier else None
        self.model.familiarity.summarise(small.to(self.truth), objects, earlier)

    def _calibrate(self) -> None:
        model, outputs, new = self.model, self._outputs(), self.new_medium
        trusted = "spectrum" in outputs and (self.explained or 0) >= TRUSTED
        seen = new if new.all() else ~new
        model.seen.fit({name: output[seen] for name, output in outputs.items()}, self.truth[seen])
        if self.refresh:
            model.familiarity.admit(self.features["small"])
            return
        rows = new if new.any() else seen
        names = ["spectrum"] if trusted and not new.any() else outputs
        model.unseen.fit({name: outputs[name][rows] for name in names}, self.truth[rows])
        for name in self.members.keys() - {*model.seen.members, *model.unseen.members}:
            del self.members[name]
        strangeness, any_medium = model.strangeness(self.features), bool(new.any()) or trusted
        if trusted and not new.any():
            strangeness = UNTRIED_MEDIUM * strangeness
        model.familiarity.set_limits(self.features["small"], strangeness, ~new, any_medium)

    def _validate(self) -> list[dict[str, Any]]:
        model, outputs = self.model, self._outputs()
        seen = model.recognise(self.features)[0][:, None, None]
        mean = self.examples.mean_object(self.split.fit).to(self.truth)
        scores = {
            "pcc": pcc(
                torch.where(seen, model.seen(outputs)[0], model.unseen(outputs)[0]), self.truth
            ),
            "baseline_pcc": pcc(mean[None], self.truth),
        }
        if self.earlier is not None:
            before = torch.cat([self.earlier.infer(batch)[0] for batch in self._batches()])
            scores["before"] = pcc(before, self.truth)
        return [
            {"group": group, "frames": int(rows.sum())}
            | {name: float(values[rows].mean()) for name, values in scores.items()}
            for group, rows in self.groups.items()
        ]


def _on_grid(objects: torch.Tensor, grid: tuple[int, int]) -> torch.Tensor:
    if not len(objects):
        return objects.new_empty(0, *grid)
    return torch.cat([resize(part.float(), grid).round().byte() for part in objects.split(1024)])
