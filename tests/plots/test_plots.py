import io
from xml.etree import ElementTree

import numpy as np
import pytest

import somstream
from somstream.protocol.errors import BadRequest
from tests.machines import pump, table_of

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("agg")
from matplotlib import pyplot as plt  # noqa: E402

from somstream import plots  # noqa: E402

ROWS = np.random.default_rng(0).normal(size=(400, 3))
SIDES = np.where(ROWS[:, 0] > 0, "right", "left")
EPISODES = np.random.default_rng(0).normal(size=(300, 4, 10))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def trained(model, *arguments, **named):
    model.learn(*arguments, **named)
    model.publish()
    return model


def titles(figure):
    return [title for ax in figure.axes if (title := ax.get_title("left"))]


def as_svg(figure):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer := io.BytesIO(), format="svg")
    return ElementTree.fromstring(buffer.getvalue())


def test_the_overview_has_the_views_that_suit_each_kind():
    planes, strips = ["feature 0", "feature 1", "feature 2"], ["Distance to the winner", "Novelty"]
    som = plots.overview(trained(somstream.SOM(shape=(4, 5), lattice="hex"), ROWS, SIDES), ROWS)
    assert titles(som) == ["U-matrix and the last winners", "Hits", "Weight mesh", "Labels", *planes, *strips]
    lvq = plots.overview(trained(somstream.LVQ(), ROWS, SIDES))
    assert titles(lvq) == ["Hits", "Prototypes", *planes]
    assom = plots.overview(trained(somstream.ASSOM(shape=(14,)), episodes=EPISODES), list(EPISODES))
    assert titles(assom) == ["Filters", "U-matrix and the last winners", "Hits", *strips]
    for figure in (som, lvq, assom):
        figure.savefig(io.BytesIO(), format="png", dpi=30)


@pytest.mark.parametrize(
    ("options", "corners"),
    [
        ({"shape": (4, 6), "lattice": "hex", "wrap": True}, 6),
        ({"shape": (30,)}, 4),
        ({"shape": (2, 3, 4)}, 4),
    ],
)
def test_each_unit_is_a_cell_in_the_color_of_its_value(options, corners):
    model = trained(somstream.SOM(**options), ROWS)
    quality, weights = model.quality(ROWS), model.codebook().weights
    for figure, values, colormap in [
        (plots.u_matrix(model), quality.u_matrix.ravel(), plots.drawing.U_MATRIX_COLORS),
        (plots.hits(model, ROWS), quality.hits.ravel(), "YlGnBu"),
        (plots.plane(model, 2), weights[:, 2], "viridis"),
    ]:
        [cells] = figure.axes[0].collections
        assert {len(path.vertices) - 1 for path in cells.get_paths()} == {corners}
        expected = plt.get_cmap(colormap)((values - values.min()) / np.ptp(values))
        np.testing.assert_allclose(cells.get_facecolors(), expected, atol=0.02)


def test_the_mesh_of_a_ring_closes_in_the_users_units_on_the_callers_axes():
    codebook = trained(somstream.SOM(shape=(8,), wrap=True), ROWS[:, :2] * 50 + 1000).codebook()
    figure, ax = plt.subplots()
    assert plots.mesh(somstream.Encoder(codebook), ax=ax) is figure
    drawn = {frozenset(map(tuple, line)) for line in ax.collections[0].get_segments()}
    assert drawn == {frozenset(map(tuple, codebook.weights[[unit - 1, unit]])) for unit in range(8)}


def test_filters_on_a_hex_lattice_are_patches_that_do_not_overlap():
    codebook = trained(somstream.ASSOM(shape=(3, 3), lattice="hex"), episodes=EPISODES).codebook()
    slope = np.tile(np.linspace(0, 1, 6) ** 2, 6)
    codebook.bases, codebook.scale = np.tile(slope, (9, 2, 1)), np.ones(36)
    [image] = plots.filters(codebook).axes[0].images
    assert image.get_array().count() == 9 * 2 * 36


def test_samples_are_drawn_at_their_times_if_they_have_them():
    table = table_of(pump(3000)).set_index("time")
    (model := somstream.SOM(shape=3)).learn(table)
    for view in (plots.error, plots.novelty):
        [timed], [plain] = view(model, table).axes, view(model, table.to_numpy()).axes
        assert (timed.get_xlabel(), plain.get_xlabel()) == ("time (UTC)", "row")
        assert timed.get_xlim()[0] == pytest.approx(table.index[0].timestamp() / 86400, abs=1e-3)


def test_users_text_stays_text():
    names = [r"$\nonsense{$", "<b>&", "bell\a"]
    labels = np.where(ROWS[:, 0] > 0, "_hidden", "$x^2$")
    model = trained(somstream.SOM(shape=(3, 3), features=names), ROWS, labels)
    texts = {text.strip() for text in as_svg(plots.overview(model)).itertext()}
    assert {r"$\nonsense{$", "<b>&", r"bell\x07", "_hidden", "$x^2$"} <= texts


def test_a_model_of_one_unit_and_one_sample_can_be_drawn():
    figure = plots.overview(trained(somstream.SOM(shape=(1,)), [[5.0]]), [[5.0], [np.nan]])
    assert "Distance to the winner" in set(as_svg(figure).itertext())


def test_a_view_that_does_not_apply_says_why_and_leaves_no_figure():
    som, lvq = trained(somstream.SOM(shape=(2, 2)), ROWS[:20]), trained(somstream.LVQ(), ROWS, SIDES)
    for draw, reason in [
        (lambda: plots.u_matrix(lvq), "no lattice"),
        (lambda: plots.labels(som), "no labels"),
        (lambda: plots.filters(som), "only an assom"),
        (lambda: plots.novelty(som, ROWS), "needs more samples"),
        (lambda: plots.planes(som, ["flow"]), "no feature 'flow'"),
        (lambda: plots.u_matrix(som, ROWS[:, :2]), "2 values"),
        (lambda: plots.mesh(som, ROWS[:, :2]), "2 values"),
    ]:
        with pytest.raises(BadRequest, match=reason):
            draw()
        assert not plt.get_fignums()


@pytest.mark.parametrize("kind", [somstream.SOM, somstream.LVQ])
def test_planes_are_of_the_users_features(kind):
    rows = [[str(side), 5 * wind % 360] for side, wind in zip(SIDES, ROWS[:, 1], strict=True)]
    model = trained(kind(features=["side", "wind"], types={"wind": "angle"}), rows, ROWS[:, 1].round())
    model.configure(features=["flow"])
    plots.overview(model, [[*row, 1] for row in rows])
    legend = plots.plane(model, "side").axes[0].get_legend()
    assert {text.get_text().strip() for text in legend.get_texts()} == {"left", "right"}
    low, high = plots.plane(model, "wind").axes[0].child_axes[0].get_ylim()
    assert -30 < low < 0 < high < 30
    model.publish()
    plots.planes(model)
    with pytest.raises(BadRequest, match="no value"):
        plots.plane(model, "flow")
