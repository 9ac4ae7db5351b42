"""Angles, categories, placeholders, and features that are added later."""

import numpy as np
import pandas as pd
import pytest

from somstream import LVQ, SOM, Encoder
from somstream.formats.numbers import STATE_FORMAT
from somstream.formats.sealed import seal, unseal
from somstream.models import create_model, from_bytes, restore_model, scaling
from somstream.models.features.growth import MAX_CATEGORIES
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest, Damaged, TooLarge
from somstream.protocol.inputs import as_samples
from somstream.protocol.limits import Limits

RULES = [("som", {"shape": (5, 5)}), ("som", {"shape": 9, "rule": "kohonen", "scale": "none"})]
RULES += [("lvq", {"units": 32}), ("lvq", {"units": 16, "rule": "lvq1"})]
OPTIONS = {"types": {"wind": "angle"}, "missing": {"heat": [-9999], "valve": [-1]}}


def plant(count, seed=0):
    """Heat follows the mode. A third mode and a valve's words begin late."""
    rng = np.random.default_rng(seed)
    mode = rng.choice(["idle", "run"], count).astype(object)
    mode[count // 2 :][rng.random(count - count // 2) < 0.2] = "purge"
    heat = np.select([mode == "idle", mode == "run"], [20, 80], 50) + rng.normal(0, 2, count)
    valve = np.where(np.arange(count) < count // 3, None, rng.choice(["open", "shut"], count))
    valve[5] = -1
    heat[rng.random(count) < 0.02] = -9999
    frame = pd.DataFrame({"heat": heat, "mode": mode, "wind": rng.uniform(330, 360, count), "valve": valve})
    return frame, (mode == "run").astype(int)


def learned(kind="som", count=3000, **options):
    model = create_model(kind, OPTIONS | options)
    model.learn(*plant(count))
    model.publish()
    return model


def names(model):
    return [info.version for info in model.versions()]


@pytest.mark.parametrize(("kind", "options"), RULES)
def test_batches_and_saving_change_nothing(kind, options):
    x, y = plant(1500)
    more = x.assign(flow=np.arange(1500.0) % 7, shift=["day", "night", None] * 500, vane=np.arange(1500) / 9)

    def run(step, reloads):
        model = create_model(kind, OPTIONS | options)
        for rows in (x, more):
            model.configure(features=list(rows), types={"vane": "radians"} if rows is more else None)
            for start in range(0, len(rows), step):
                model.learn(rows[start : start + step], y[start : start + step])
                model = from_bytes(model.to_bytes(resume=True)) if reloads else model
        model.publish()
        return names(model)

    assert run(1500, False) == run(7, False) == run(251, True)


@pytest.mark.parametrize("others", [0, 2])
@pytest.mark.parametrize(("kind", "unit"), [("angle", 1), ("radians", np.pi / 180)])
def test_an_angle_wraps_around(others, kind, unit):
    rng = np.random.default_rng(0)
    som = SOM(types={0: kind})
    som.learn(np.c_[rng.uniform(330, 360, 5000) * unit, rng.normal(size=(5000, others))])
    angles = np.array([0.2, 345, -15, 90, 320])
    result = som.encode(np.c_[angles * unit, np.zeros((5, others))], with_=["residual"])
    assert (result.novelty[:4] > 1).tolist() == [False, False, False, True]
    assert result.residual[3, 0] > 5
    assert result.residual[4, 0] < 0
    assert som.decode(result.code[2], result.version)[0] / unit == pytest.approx(345, abs=4)
    book = som.codebook()
    assert np.linalg.norm((book.weights / book.scale).std(0)[:2]) == pytest.approx(1, abs=0.2)


def test_the_next_whole_degree_is_not_novel_unless_the_angle_hardly_varies():
    rng = np.random.default_rng(0)
    vane, phase = SOM(types={0: "angle"}), SOM(types={0: "angle"})
    vane.learn(rng.integers(330, 360, (1000, 1)))
    phase.learn(rng.uniform(358.5, 359, (1000, 1)))
    for som in (vane, phase):
        som.publish()
    assert (vane.encode([[0.2], [329], [4], [90]]).novelty > 1).tolist() == [False, False, True, True]
    assert (phase.encode([[358.7], [0.2]]).novelty > 1).tolist() == [False, True]


@pytest.mark.parametrize("kind", ["som", "lvq"])
def test_an_unseen_word_is_novel(kind):
    rows = [[80, "run", 345, "open"], [80, "run", 345, "ajar"], [80, "sleep", 345, None]]
    assert (learned(kind).encode(rows).novelty > 1).tolist() == [False, True, True]


def test_a_known_word_in_the_wrong_context_is_novel():
    rows = [[20, "idle", 345, "open"], [80, "idle", 345, "open"], [50, "purge", 345, "shut"]]
    assert (learned().encode(rows).novelty > 1).tolist() == [False, True, False]


@pytest.mark.parametrize("noisy", [0, 7])
def test_a_wrong_word_is_novel_also_among_many_noisy_sensors(noisy):
    rng = np.random.default_rng(0)
    running = rng.integers(2, size=6000)
    x = pd.DataFrame(rng.normal(size=(6000, noisy + 4))).add_prefix("s")
    x.iloc[:, :4] += 30 * running[:, None]
    x["mode"] = np.array(["idle", "run"])[running]
    som = SOM()
    som.learn(x[:5000])
    som.publish()
    assert np.mean(som.encode(x[5000:]).novelty > 1) < 0.03
    wrong = x[5000:].assign(mode=np.array(["run", "idle"])[running[5000:]])
    assert np.mean(som.encode(wrong).novelty > 1) > 0.9


@pytest.mark.parametrize(
    ("noisy", "words", "others"),
    [(10, 2, 0), (10, 3, 0), (30, 2, 0), (10, 6, 0), (10, 2, 2), (10, 3, 5)],
)
def test_one_sensor_is_enough_to_tell_a_wrong_word_and_costs_the_others_nothing(
    noisy, words, others, monkeypatch
):
    rng = np.random.default_rng(0)
    modes, spelled = (
        rng.integers(words, size=6000),
        np.array(["idle", "run", "purge", "fill", "heat", "cool"]),
    )
    x = pd.DataFrame(rng.normal(size=(6000, noisy))).add_prefix("s")
    x["heat"], x["mode"] = rng.normal(20 + 60 * modes, 2), spelled[modes]
    x = x.assign(**{f"other{at}": spelled[rng.integers(2, size=6000)] for at in range(others)})
    x.loc[:4999:50, "heat"], x.loc[1:4999:50, "mode"] = np.nan, None

    def measured():
        som = SOM()
        som.learn(x[:5000])
        som.publish()
        right = som.encode(x[5000:], with_=["residual"])
        wrong = som.encode(x[5000:].assign(mode=spelled[(modes[5000:] + 1) % words]))
        return np.mean(right.novelty > 1), np.mean(wrong.novelty > 1), right.residual[:, :noisy].std()

    false_alarms, found, error = measured()
    assert false_alarms < 0.03
    assert found > 0.9
    monkeypatch.setattr(scaling, "_stretch", lambda *_: 1)
    monkeypatch.setattr(scaling, "_holds_all_words", lambda *_: False)
    assert error < 1.02 * measured()[2]


@pytest.mark.parametrize(("shape", "gap", "tied"), [((4, 4), 30, 0), ((16, 16), 30, 3), ((16, 16), 7, 0)])
def test_a_wrong_word_is_novel_on_a_small_map_beside_tied_words_and_at_close_levels(shape, gap, tied):
    rng = np.random.default_rng(0)
    modes, spelled = rng.integers(6, size=6000), np.array(list("abcdef"))
    x = pd.DataFrame(rng.normal(size=(6000, 10))).add_prefix("s")
    x["heat"], x["mode"] = rng.normal(gap * modes), spelled[modes]
    x = x.assign(**{f"other{at}": spelled[(modes + at) % 3] for at in range(tied)})
    som = SOM(shape=shape)
    som.learn(x[:5000])
    som.publish()
    assert np.mean(som.encode(x[5000:]).novelty > 1) < 0.03
    assert np.mean(som.encode(x[5000:].assign(mode=spelled[(modes[5000:] + 1) % 6])).novelty > 1) > 0.85


def test_a_number_that_follows_no_word_keeps_its_scale():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(0, 5, (3000, 9))).add_prefix("s")
    som = SOM(shape=4)
    som.learn(x.assign(batch=rng.integers(200, size=3000).astype(str).astype(object) + "a"))
    assert som.codebook(som.publish()).scale[:9] == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize("shares", [[0.998, 0.002], [1 / 60] * 60])
def test_no_category_swamps_the_numbers(shares):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(9000, 2)), columns=["a", "b"])
    x["word"] = rng.choice([f"w{at}" for at in range(len(shares))], len(x), p=shares)
    som = SOM()
    som.learn(x[:8000])
    som.publish()
    assert som.encode({"a": 7, "b": 0, "word": "w0"}).novelty > 1
    assert np.mean(som.encode(x[8000:]).novelty > 1) < 0.03
    assert np.mean(som.encode(x[8000:].assign(word=None)).novelty > 1) < 0.03


def test_answers_speak_of_the_users_features():
    model, row = learned(), {"heat": 80, "mode": "run", "wind": 340, "valve": "shut"}
    result = model.encode([row, row | {"heat": -9999, "mode": None}], with_=["residual", "missing"])
    assert result.missing.tolist() == [0, 2]
    assert np.isnan(result.residual).tolist() == [[False] * 4, [True, True, False, False]]
    decoded = model.decode([result.code[0], -1], result.version)
    assert decoded[0].tolist() == [pytest.approx(80, abs=3), "run", pytest.approx(340, abs=3), "shut"]
    assert pd.isna(decoded[1]).all()
    assert {"heat", "cos(wind)", "sin(wind)", "mode=purge", "valve=open"} < set(model.codebook().columns)
    described = learned("lvq").describe()
    assert (described.options["dim"], described.options["features"]) == (4, list(row))
    assert described.options["types"] == {"mode": "category", "wind": "angle", "valve": "category"}
    assert {
        len(described.stats[key]) for key in ("relevances", "missing_by_feature", "stuck_by_feature")
    } == {4}


def test_a_model_agrees_with_the_types_that_it_has():
    model = learned(count=99)
    assert model.agrees_with("som", OPTIONS)
    assert model.agrees_with("som", model.describe().options)
    assert not model.agrees_with("som", {"types": {"heat": "category"}})


@pytest.mark.parametrize(("kind", "options"), [("som", {"shape": 4}), ("lvq", {"units": 4})])
def test_a_model_may_grow_so_wide_that_it_keeps_fewer_rows(kind, options):
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(600, 2047)), np.arange(600) > 550]
    model = create_model(kind, options | {"types": {2047: "category"}})
    model.learn(x, rng.integers(2, size=600))
    assert model.recent().values[:, :-1].tolist() == x[-511:, :-1].tolist()


def test_a_codebook_is_all_that_an_encoder_needs():
    model, x = learned(), plant(300, seed=1)[0]
    encoder = Encoder(Codebook.from_wire(model.codebook().to_wire()))
    assert encoder.encode(x).novelty.tolist() == model.encode(x).novelty.tolist()


def test_a_declared_category_has_one_spelling():
    som = SOM(shape=4, types={"0": "category"}, missing={0: -1})
    for x in ([[3], [3.0], [0.1], [-1]], [["3"], ["3.0"], ["off"], ["-1"]], np.array([[0.1]], np.float32)):
        som.learn(x)
    assert som.codebook(som.publish()).columns == ("0=3", "0=0.1", "0=off")
    assert som.seen == 7


@pytest.mark.parametrize(
    ("x", "error", "cause"),
    [
        ([[1, "new", 0, None], ["hot", "run", 0, None]], BadRequest, "row 1, feature 'heat', is 'hot'"),
        ([[1, "new", "north", None]], BadRequest, "feature 'wind', is 'north', not a number"),
        ([[1, "new", 0, None], [1, "3", 0, None]], BadRequest, "row 1, feature 'mode'.*declare"),
        ([[1, 3, 0, None]], BadRequest, "row 0, feature 'mode'.*declare"),
        ([[1, f"w{at}", 0, None] for at in range(MAX_CATEGORIES)], TooLarge, "row 253.*limit"),
    ],
)
def test_a_refused_batch_changes_nothing(x, error, cause):
    model = learned(count=300)
    before = model.state()
    with pytest.raises(error, match=cause):
        model.learn(x)
    assert model.state() == before


def test_only_the_first_value_decides_that_a_feature_is_a_category():
    with pytest.raises(BadRequest, match=r"'1\.5', not a number"):
        SOM().learn([["1.5"], ["a"]])
    som = SOM(shape=4)
    som.learn([[1, None, None], [2, None, 5]])
    som = from_bytes(som.to_bytes())
    assert som.learn([3, "on", None], encode=True).code >= 0
    with pytest.raises(BadRequest, match="feature 2, is 'on', not a number"):
        som.learn([3, "on", "on"])


@pytest.mark.parametrize("kind", ["som", "lvq"])
def test_a_placeholder_is_missing_however_it_is_declared(kind):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(900, 3)).astype(np.float32), rng.integers(2, size=900)
    x[500::9, 1] = -999.9
    models = [
        create_model(kind, {"missing": given}) for given in (None, None, dict.fromkeys(range(3), -999.9))
    ]
    models[0].learn(np.where(x < -999, np.nan, x), y)
    models[1].learn(x[:500], y[:500])
    models[1].configure(missing={1: [-999.9]})
    assert models[1].encode(x[500], with_=["missing"]).missing == 1
    models[1].learn(x[500:], y[500:])
    models[2].learn(x, y)
    assert len({model.codebook(model.publish()).weights.tobytes() for model in models}) == 1


@pytest.mark.parametrize("kind", ["som", "lvq"])
def test_an_added_feature_keeps_what_was_learned(kind):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal([0, 0, 1000], [1, 1, 50], (16_000, 3)), columns=["a", "b", "c"])
    y, test = (x.a > 0).astype(int), x[-1000:]
    model = create_model(kind, {})
    model.learn(x[["a", "b"]][:10_000], y[:10_000])
    old = model.codebook(model.publish())
    model.configure(features=["a", "b", "c"])
    assert np.array_equal(model.codebook(model.publish()).weights, old.weights)
    for start in range(10_000, 15_000, 500):
        model.learn(x[start : start + 500], y[start : start + 500])
        assert np.mean(model.encode(test).novelty > 1) < 0.1
        assert np.mean(model.classify(test).label == y[-1000:]) > 0.9
    assert kind == "lvq" or model.encode([0, 0, 2000]).novelty > 1
    as_it_was = Encoder(old).encode(test[["a", "b"]]).distance.tolist()
    for rows in (test, test.to_numpy(), test.to_numpy()[:, :2]):
        assert model.encode(rows, version=old.version).distance.tolist() == as_it_was
    with pytest.raises(BadRequest, match="unknown feature 'd'"):
        model.encode({"d": 1}, version=old.version)


@pytest.mark.parametrize(("kind", "options"), RULES)
def test_any_version_can_be_pinned_exported_and_gone_back_to(kind, options):
    model, (x, y) = learned(kind, 600, **options), plant(300, seed=1)
    model.configure(features=["shift"])
    x["shift"] = ["day", "night"] * 150
    model.learn(x, y)
    model.publish()
    for version in names(model)[::-2] + names(model)[-1:]:
        model.pin(version)
        assert len(model.describe().stats["missing_by_feature"]) == 5
        model.rollback(version)
        assert model.live_encoder().codebook.dim == model.codebook(version).dim
        for each in (from_bytes(model.to_bytes(version=version)), from_bytes(model.to_bytes()), model):
            each.learn(x, y)
            each.check_versions()
    assert b"purge" not in model.to_bytes(version=names(model)[0])


def novelty_after_adding(before, count, is_requested):
    """Of healthy rows, once `count` have been learned with two more features."""
    novelty = []
    for seed in range(8):
        x = np.random.default_rng(seed).normal(size=(8000, 6))
        som = SOM(shape=(8, 8), features=list("abcd"), monitor=False, seed=seed)
        som.learn(x[: 3000 + 64 * seed, :4])
        if before == "rollback":
            som.rollback(som.publish())
        som.configure(features=["e", "f"])
        if before == "rollback to their first row":
            som.learn(x[3999])
            som.rollback(som.publish())
        som.learn(x[4000 : 4000 + count])
        if is_requested:
            som.publish()
        novelty.append(som.encode(x[5000:]).novelty)
    return np.array(novelty)


@pytest.mark.parametrize("before", ["nothing", "rollback", "rollback to their first row"])
@pytest.mark.parametrize(("count", "is_requested"), [(50, True), (100, False), (600, False), (1000, True)])
def test_healthy_rows_stay_normal_after_features_are_added(before, count, is_requested):
    novelty = novelty_after_adding(before, count, is_requested)
    assert np.mean(novelty > 1) < 0.013
    assert np.quantile(novelty, 0.99) > 0.7  # so the threshold is not far too high either


def test_many_words_outgrow_the_metrics_rank():
    rng = np.random.default_rng(0)
    words = np.r_[rng.integers(50, size=1500), rng.integers(80, size=3000)]
    x, lvq = [[f"w{word}"] for word in words], LVQ()
    lvq.learn(x, words % 2)
    assert np.mean(lvq.classify(x).label == words % 2) > 0.98


def test_memory_is_reserved_before_the_model_grows():
    sizes = []

    def reserve(size):
        if len(sizes) == 3:
            raise TooLarge("no memory")
        sizes.append(size)

    model = create_model("som", {}, reserve=reserve)
    model.learn({"mode": "idle"})
    model.learn({"mode": "run"})
    before = model.state()
    for grow in (lambda: model.learn({"mode": "purge"}), lambda: model.configure(features=["heat"])):
        with pytest.raises(TooLarge, match="no memory"):
            grow()
    assert model.state() == before
    with pytest.raises(TooLarge, match="3 features"):
        create_model("som", {}, Limits(features=2)).learn([["a"], ["b"], ["c"]])


def test_a_scale_is_given_by_feature():
    book = learned(count=300, scale=[2, 0.5, 10, 1], features=["heat", "mode", "wind", "valve"]).codebook()
    scales = dict(zip(book.columns, book.scale, strict=True))
    assert (scales["heat"], scales["mode=purge"], scales["sin(wind)"]) == (
        2,
        0.5,
        pytest.approx(np.radians(10)),
    )


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda: SOM(types={"a": "bearing"}), "option types"),
        (lambda: SOM(types={"a": "angle"}, features=["b"]), "unknown feature 'a'"),
        (lambda: SOM(missing={2: [0]}).learn([1, 2]), "index from 0 to 1"),
        (lambda: SOM(types={0: "angle"}, distance="cosine"), "cosine"),
        (lambda: SOM(distance="cosine").learn([1, "on"]), "Euclidean"),
        (lambda: SOM(types={0: "angle"}, shape=1, weights=[[0]]), "weights"),
        (lambda: LVQ.from_som(learned(count=99)), "categories"),
        (lambda: SOM(dim=2).configure(features=["a"]), "no names"),
        (lambda: SOM(features=["a"], scale=[1]).configure(features=["b"]), "scale"),
        (lambda: learned(count=99).configure(types={"heat": "angle"}), "cannot change feature 'heat'"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(act, cause):
    with pytest.raises(BadRequest, match=cause):
        act()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda layout: layout["parts"].append([9, None]),
        lambda layout: layout["parts"].append([1, "extra"]),
        lambda layout: layout["parts"].reverse(),
        lambda layout: layout["inferred"].append(2),
        lambda layout: layout.update(parts=None),
    ],
)
def test_a_spoiled_layout_is_damaged(spoil):
    model = learned(count=99)
    state = unseal(model.state(), STATE_FORMAT, "it")
    spoil(state["layout"])
    with pytest.raises(Damaged):
        restore_model(seal(state, STATE_FORMAT), model.history.shelf)


@pytest.mark.parametrize("kind", ["som", "lvq"])
@pytest.mark.parametrize(
    ("huge", "dtype"), [(3.4028235e38, "f4"), (9.96921e36, "f4"), (-9.9e37, "f8"), (1.797e308, "f8")]
)
def test_a_placeholder_may_be_of_any_size(kind, huge, dtype):
    x, y = plant(400)
    gaps = x.heat == -9999
    with_huge, with_nan = (x.assign(heat=x.heat.mask(gaps, gap).astype(dtype)) for gap in (huge, np.nan))
    models = [create_model(kind, {"missing": {"heat": huge, "valve": -1}}) for _ in range(2)]
    for model, rows in zip(models, (with_huge, with_nan), strict=True):
        model.learn(rows, y, encode=True)
    assert models[0].publish() == models[1].publish()
    model = from_bytes(models[0].to_bytes())
    assert model.codebook().missing["heat"] == (huge,)
    for row in ({"heat": huge / 2}, {"wind": huge}):
        with pytest.raises(BadRequest, match="largest magnitude"):
            model.learn(row, 0)


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_placeholder_is_finite(value):
    with pytest.raises(BadRequest, match="missing"):
        SOM(missing={0: value})


@pytest.mark.parametrize("form", ["lists", "maps", "frame", "levels"])
def test_an_empty_word_is_missing(form):
    def learned_with(none):
        frame = pd.DataFrame({"heat": [1.0, none, 3, 4], "mode": [none, "run", "idle", none]}, dtype=object)
        x = {"lists": frame.to_numpy().tolist(), "maps": frame.to_dict("records"), "frame": frame}.get(form)
        if x is None:
            x = as_samples([[1, 0], [2, 1], [3, 2], [4, 0]], levels={"1": [none, "run", "idle"]})
        som = SOM(shape=2, features=["heat", "mode"])
        som.learn(x)
        return som.codebook(som.publish())

    assert learned_with("").columns == ("heat", "mode=run", "mode=idle")
    assert learned_with("").version == learned_with(" ").version == learned_with(None).version


def test_categories_that_a_float_would_merge_are_refused_as_numbers_and_kept_as_text():
    som, serials = SOM(shape=2, types={1: "category"}), [2**53, 2**53 + 1]
    with pytest.raises(BadRequest, match="as text"):
        som.learn([[1, serial] for serial in serials])
    som.learn([[1, str(serial)] for serial in serials])
    assert som.codebook(som.publish()).columns[1:] == tuple(f"1={serial}" for serial in serials)
