"""The guide's recipe for a hexagonal map, against MiniSom itself."""

import numpy as np
import pytest
from minisom import MiniSom

import somstream
from tests.test_docs import ROOT, python_in


@pytest.mark.parametrize("x", [2, 3, 4, 7])
@pytest.mark.parametrize("y", [2, 3, 4, 5])
def test_a_hexagonal_map_keeps_its_neighbors_and_its_winners(x, y):
    code, names = python_in(ROOT / "docs/guides/from-minisom.md"), {"somstream": somstream}
    exec(code[code.index("def from_hexagonal") :], names)
    theirs = MiniSom(x, y, 2, sigma=0.5, topology="hexagonal")
    # Each unit's weights are its own place, so units are neighbors just where their weights are 1 apart.
    places = theirs.get_weights()
    places[:] = np.stack(theirs.get_euclidean_coordinates(), axis=-1)
    ours = names["from_hexagonal"](places)
    np.testing.assert_allclose(ours.quality([[0, 0]]).u_matrix, 1, rtol=1e-6)
    samples = np.random.default_rng(0).uniform(0, [x, y], (50, 2))
    expected = [[y - 1 - j, i] for i, j in map(theirs.winner, samples)]
    assert ours.encode(samples, with_=["position"]).position.tolist() == expected
