import numpy as np
import pytest

from somstream.models.views import CodebookViews, lattice_layout
from somstream.protocol.codebook import Codebook
from somstream.protocol.labels import label_array
from somstream.protocol.lattice import Lattice


def prototypes(weights, **fields):
    units, dim = np.shape(weights)
    fields = {"kind": "lvq", "scale": np.ones(dim), "hits": np.zeros(units, int), **fields}
    return CodebookViews(Codebook(seen=0, weights=np.array(weights, float), **fields))


def modules(bases, **fields):
    units, _, dim = bases.shape
    known = {"kind": "assom", "distance": "subspace", "seen": 0, "shape": (units,)}
    return CodebookViews(
        Codebook(bases=bases, scale=np.ones(dim), hits=np.zeros(units, int), **known, **fields)
    )


def gaps(points):
    return np.linalg.norm(points[:, None] - points, axis=-1)


@pytest.mark.parametrize(
    "grid",
    [
        Lattice((1,)),
        Lattice((12,)),
        Lattice((101,), wrap=True),
        Lattice((3, 5)),
        Lattice((4, 5), hex=True),
        Lattice((5, 3, 4)),
        Lattice((2, 1, 1)),
    ],
)
def test_no_two_cells_overlap(grid):
    centers = lattice_layout(grid).centers
    assert centers.shape == (grid.units, 2)
    assert (gaps(centers) + np.eye(grid.units) > 0.999).all()


def test_a_hex_cell_touches_just_its_neighbors():
    grid = Lattice((5, 4), hex=True)
    touching = np.argwhere(np.triu(gaps(lattice_layout(grid).centers) < 1.001, 1))
    np.testing.assert_array_equal(touching, grid.edges)


def test_a_folded_chain_stays_connected():
    centers = lattice_layout(Lattice((101,))).centers
    assert np.linalg.norm(np.diff(centers, axis=0), axis=1).max() < 1.5
    assert np.ptp(centers, axis=0).max() < 20


def test_weights_that_lie_in_a_plane_keep_their_distances_on_it():
    rng = np.random.default_rng(0)
    flat, scale = rng.normal(size=(30, 2)), np.array([1, 1e3, 1e-3, 5, 1])
    turn = np.linalg.qr(rng.normal(size=(5, 2))).Q
    views = prototypes((flat @ turn.T + 1e4) * scale, scale=scale)
    np.testing.assert_allclose(gaps(views.points), gaps(flat), atol=1e-8)
    assert np.isfinite(views.flatten(np.array([[np.nan, 1, 1, 1, 1]]))).all()


def test_the_plane_and_the_telling_features_follow_a_learned_metric():
    weights = np.random.default_rng(0).normal(size=(20, 4)) * [100, 1, 100, 1]
    views = prototypes(weights, projection=np.eye(4)[[1, 3]])
    np.testing.assert_allclose(gaps(views.points), gaps(weights[:, [1, 3]]), atol=1e-8)
    assert views.most_varying_features(2) == [1, 3]


@pytest.mark.parametrize("weights", [[[1, 2, 3]], [[4, 4, 4], [4, 4, 4]], [[1], [2]], [[1, 2], [3, 4]]])
def test_any_prototypes_have_a_place(weights):
    centers = prototypes(weights).layout.centers
    assert centers.shape == (len(weights), 2)
    assert np.isfinite(centers).all()


def test_classes_keep_their_types_and_hits_leave_out_empty_samples():
    views = prototypes([[0], [1], [2]], classes=(0, "0"), labels=label_array(["0", None, 0]))
    assert views.unit_classes.tolist() == [1, -1, 0]
    assert views.hits(np.array([2, -1, 2, 0])).tolist() == [1, 0, 2]


def test_bases_of_a_square_length_are_patches_only_if_they_look_it():
    rng = np.random.default_rng(0)
    phases = np.array([0, np.pi / 2])[:, None]
    waves = np.sin(rng.uniform(0.1, 3, (24, 1, 1)) * np.arange(64) + phases)
    gratings = np.sin(rng.uniform(-1, 1, (24, 1, 2)) @ np.indices((8, 8)).reshape(2, -1) + phases)
    assert modules(waves).filters().shape == (24, 2, 64)
    assert modules(gratings).filters().shape == (24, 2, 8, 8)
    window = np.outer(np.hanning(10)[1:-1], np.hanning(10)[1:-1]).ravel()
    assert modules(gratings * window).filters().shape == (24, 2, 8, 8)
    assert modules(waves * np.hanning(64)).filters().shape == (24, 2, 64)
    assert modules(waves).filters(patches=True).shape == (24, 2, 8, 8)
    assert modules(gratings, signal={"window": 64}).filters().shape == (24, 2, 64)
