import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.manifold import trustworthiness

import scatterscope as ss
from scatterscope.explain.manifold import Manifold
from scatterscope.explain.neighbours import nearest, probe, purity
from scatterscope.explain.reading import claims
from scatterscope.simulate.objects import digits
from scatterscope.simulate.protocol import PRESETS, Protocol, frames

PATHS = ["nothing", "skips at mean", "latent at mean", "skips", "latent"]


def normal(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.fixture(scope="module")
def pairs():
    objects, labels = digits(50)
    shots = Protocol(50, 10, 0, 3).shots()
    speckle, shown = frames(PRESETS["reduced"][0], objects, shots), shots.pop("object")
    table = shots.assign(label=[f"=${label}$<i>" for label in labels[shown]])
    return {"manifest": speckle, "objects": objects[shown], "table": table}


@pytest.fixture(scope="module")
def unet(pairs):
    return ss.train_reconstructor(**pairs, arch="unet", steps=10, bin=4).model


@given(st.integers(0, 2**31), st.integers(1, 5))
def test_neighbours_are_exact_and_skip_their_owner(seed, count):
    points, owners = normal(seed, 30, 7), torch.arange(30) // 3
    expected = np.where(owners[:, None] == owners, np.inf, cdist(points, points))
    distances, _ = nearest(points, points, count, (owners, owners))
    assert np.allclose(distances, np.sort(expected)[:, :count], atol=1e-4)


def test_copies_of_a_point_do_not_lift_scores_above_chance():
    owners = torch.arange(1200) // 4
    points, classes = normal(0, 300, 400)[owners] + 0.01 * normal(1, 1200, 400), owners % 3
    neighbours = nearest(points, points, 3, (owners, owners))[1].numpy()
    assert purity(classes.numpy(), classes.numpy(), neighbours) == pytest.approx(
        (1 / 3,) * 2, abs=0.09
    )
    answers = probe(points, classes[:, None], owners, points[:0])[:, 0]
    assert (answers == classes).float().mean() == pytest.approx(1 / 3, abs=0.09)
    points[:, 0] += 30 * (classes == 0)
    answers = probe(points, classes[:, None], owners, points[:0])[:, 0]
    assert ((answers == 0) == (classes == 0)).float().mean() > 0.98


def test_the_map_keeps_neighbourhoods_and_repeats_from_its_seed():
    objects, _ = digits(600)
    points = torch.tensor(objects).flatten(1).float()
    points -= points.mean(0)
    manifold = Manifold(points, 3)
    # The first two principal components reach 0.75.
    assert trustworthiness(points, manifold.coordinates, n_neighbors=10) > 0.92
    assert torch.equal(manifold.coordinates, Manifold(points, 3).coordinates)
    assert not torch.equal(manifold.coordinates, Manifold(points, 4).coordinates)


def test_new_points_land_in_their_cluster_and_the_map_stays():
    classes = torch.arange(240) % 6
    points = 3 * normal(0, 6, 50)[classes] + normal(1, 240, 50)
    manifold = Manifold(points[:180] - points.mean(0))
    before = manifold.coordinates.clone()
    placed = manifold.project(points[180:] - points.mean(0))
    assert torch.equal(classes[nearest(placed, before, 1)[1][:, 0]], classes[180:])
    assert torch.equal(before, manifold.coordinates)


@pytest.mark.parametrize(
    ("scores", "holds"), [([0.8, 0.75, 0.3], True), ([0.8, 0.5, 0.78], False), ([0.5] * 3, None)]
)
def test_the_third_claim_falls_either_way(scores, holds):
    table = pd.DataFrame({"blocked": PATHS, "pcc": [*scores, 0, 0]})
    table = table.assign(group="unseen object", baseline_pcc=0.5)
    assert [c.holds for c in claims(pd.DataFrame(), table, "unseen object")] == [None, None, holds]


def test_a_report_shows_speckle_clustering_by_diffuser(pairs, unet, cli, tmp_path):
    unet.save(tmp_path / "model")
    for name in ("manifest", "objects"):
        np.save(tmp_path / name, pairs[name])
    pairs["table"].to_csv(tmp_path / "table.csv", index=False)
    stacks = "--objects", tmp_path / "objects.npy", "--table", tmp_path / "table.csv"
    arguments = tmp_path / "model", tmp_path / "manifest.npy", *stacks, "--out", tmp_path / "out"
    result = cli("explain", *arguments, "--json").json
    assert result["claims"][0]["holds"] and result["headline"] == "unseen diffuser, unseen object"
    clusters = pd.DataFrame(result["clusters"]).set_index(["stage", "column", "group"])
    assert clusters.loc["objects", "diffuser", "training"]["purity"] == pytest.approx(0.5)
    assert ("speckle", "diffuser", result["headline"]) not in clusters.index
    far = pd.DataFrame(result["distances"]).query("stage == 'speckle'").set_index("group")
    assert far["distance"].idxmax() == result["headline"]
    assert {row["blocked"] for row in result["blocking"]} == set(PATHS)
    coordinates = pd.read_csv(tmp_path / "out" / "coordinates.csv")
    assert len(coordinates) == 110 and coordinates.notna().all(axis=None)
    assert coordinates["label"].str.startswith("'=").all()
    page = (tmp_path / "out" / "report.html").read_text()
    assert page.count("data:image/png") == 10 and "<i>" not in page


def test_a_bare_stack_gets_the_parts_that_apply(pairs, unet):
    result = ss.explain_model(unet, pairs["manifest"][:40], objects=pairs["objects"][:40])
    notes = {finding.code for finding in result.findings}
    assert notes >= {"no_labels", "no_conditions", "no_test_groups"}
    assert [claim.holds for claim in result.claims] == [None] * 3 and not result.clusters
    assert "latent-by-group" in ss.plots(result)


def test_rows_that_the_model_never_learnt_from_are_not_taken_for_its_training(pairs, unet):
    result = ss.explain_model(unet, pairs["manifest"][:12], objects=pairs["objects"][:12, ::-1])
    assert "not_the_training_rows" in {finding.code for finding in result.findings}
    assert result.summary()[0][1].startswith("was not tested on anything new")


def test_a_training_frame_shown_again_is_its_own_nearest_neighbour(pairs):
    model = ss.train_reconstructor(**pairs, steps=12).model
    rows = [*range(40), 7]
    table = pd.DataFrame({"split": ["train"] * 40 + ["test"]})
    result = ss.explain_model(
        model, pairs["manifest"][rows], objects=pairs["objects"][rows], table=table
    )
    found = result.neighbours.iloc[0]
    assert found["neighbour_1_row"] == 8 and found["best_recall_pcc"] == pytest.approx(1, abs=1e-4)
    assert {row["blocked"] for row in result.blocking} == {"nothing", *model.paths}


def test_holding_the_only_path_at_its_mean_gives_one_answer_and_leaves_the_model_whole(pairs):
    plain = ss.train_reconstructor(**pairs, arch="unet", skips=False, steps=10, bin=4).model
    before = plain.assess(pairs["manifest"][:2]).objects
    images = ss.explain_model(plain, **pairs).gallery["blocked"]
    spread = {name: np.ptp(stack, axis=0).max() for name, stack in images.items()}
    assert spread["blocked: latent at mean"] < 1e-6 < spread["blocked: nothing"]
    assert np.array_equal(plain.assess(pairs["manifest"][:2]).objects, before)
