"""Numbers for a set of points, in their own space: a map's distances would mislead."""

import numpy as np
import torch
import torch.nn.functional as F

#: The penalty of the linear probe, in units of the points' mean squared length.
PENALTY = 0.1
FOLDS = 4


def nearest(
    queries: torch.Tensor,
    points: torch.Tensor,
    count: int,
    owners: tuple[torch.Tensor, torch.Tensor] | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Exact Euclidean distances to each query's nearest `points`, and their numbers.

    `owners` gives each query and each point an owner, and a query skips its owner's points.
    """
    lengths, found = torch.linalg.vector_norm(points, dim=1).square(), []
    for rows in torch.arange(len(queries)).split(1024):
        squares = torch.addmm(lengths, queries[rows], points.T, alpha=-2)
        squares += queries[rows].square().sum(1, keepdim=True)
        if owners is not None:
            squares.masked_fill_(owners[0][rows, None] == owners[1], torch.inf)
        found.append(squares.topk(min(count, len(points)), largest=False))
    squares, numbers = (torch.cat(part) for part in zip(*found, strict=True))
    return squares.relu().sqrt(), numbers


def purity(own: np.ndarray, classes: np.ndarray, neighbours: np.ndarray) -> tuple[float, float]:
    """The share of neighbours in a point's `own` class, and that of points drawn at random."""
    shares = np.bincount(classes, minlength=own.max() + 1) / len(classes)
    return float(np.mean(classes[neighbours] == own[:, None])), float(shares[own].mean())


def _classify(gram: torch.Tensor, classes: torch.Tensor, cross: torch.Tensor) -> torch.Tensor:
    """Ridge regression onto one-hot classes, in its dual form. `classes` is (point, question)."""
    targets = F.one_hot(classes).flatten(1).double()
    penalty = PENALTY * gram.diag().mean() + 1e-9
    # The added constant lets the regression fit an intercept.
    offset = gram.diag().mean()
    factor = torch.linalg.cholesky(gram.double() + offset + penalty * torch.eye(len(gram)))
    scores = (cross.double() + offset) @ torch.cholesky_solve(targets, factor)
    return scores.unflatten(1, (classes.shape[1], -1)).argmax(2)


def probe(
    points: torch.Tensor, classes: torch.Tensor, owners: torch.Tensor, queries: torch.Tensor
) -> torch.Tensor:
    """A linear classifier's answers for the `points` and then the `queries`.

    Each of the points is classified without any point of the same owner.
    """
    gram, answers = points @ points.T, torch.zeros_like(classes)
    distinct, places = owners.unique(return_inverse=True)
    fold = torch.randperm(len(distinct), generator=torch.Generator().manual_seed(0))[places] % FOLDS
    for out in (fold == number for number in fold.unique()):
        answers[out] = _classify(gram[~out][:, ~out], classes[~out], gram[out][:, ~out])
    return torch.cat([answers, _classify(gram, classes, queries @ points.T)])
