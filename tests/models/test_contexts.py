"""A known word is novel where the rest of its row rules it out."""

import msgspec
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import somstream
from somstream import LVQ, SOM, Encoder
from somstream.models.features.contexts import RULED_OUT_NOVELTY, Contexts
from somstream.protocol.errors import Damaged

WORDS = np.array(["idle", "run", "purge", "fill"])
LEARNED = 5000


def plant(heat, noisy=10, others=0, modes=None):
    """Three modes, and a sensor that `heat(modes, noise, table)` gives."""
    rng = np.random.default_rng(0)
    modes = rng.integers(3, size=9000) if modes is None else modes
    x = pd.DataFrame(rng.normal(size=(len(modes), noisy))).add_prefix("s")
    x["heat"], x["mode"] = heat(modes, rng.normal(size=len(modes)), x), WORDS[modes]
    return x.assign(**{f"other{at}": WORDS[rng.integers(4, size=len(x))] for at in range(others)})


def at_gap(gap):
    return lambda modes, noise, _: gap * modes + noise


def learned(x, model=None):
    model = model or SOM(shape=(4, 4))
    model.learn(x[:LEARNED], (x.s0[:LEARNED] > 0).to_numpy(int) if isinstance(model, LVQ) else None)
    model.publish()
    return model


def with_next_mode(x):
    return x.assign(mode=x["mode"].map({"idle": "run", "run": "purge", "purge": "idle"}))


def novel(model, x):
    return np.mean(model.encode(x).novelty > 1)


def ruled_out(model, x):
    encoder = Encoder(model.codebook())
    rows = encoder.to_columns(encoder.read(x)).values
    return encoder.contexts.rule_out(rows).mean() if encoder.contexts else 0.0


@pytest.mark.parametrize("make", [SOM, lambda: SOM(shape=(3, 3)), lambda: SOM(rule="kohonen"), LVQ])
@pytest.mark.parametrize(("noisy", "others"), [(60, 0), (5, 6)])
def test_neither_the_model_nor_the_other_features_hide_a_wrong_word(make, noisy, others):
    x = plant(at_gap(6), noisy, others)
    model = learned(x, make())
    assert novel(model, x[LEARNED:]) < 0.015
    assert novel(model, with_next_mode(x[LEARNED:])) > 0.98


@pytest.mark.parametrize(
    ("heat", "least"),
    [
        (at_gap(4), 0.85),
        (lambda modes, noise, x: 6 * modes + noise + 20 * x.s1, 0.97),  # Only two sensors together tell.
        (lambda modes, noise, x: 8 * (modes + 3 * (x.s1 > 0)) + noise, 0.95),  # Each mode has two levels.
        (lambda modes, noise, _: 1e-20 * (6 * modes + noise), 0.98),
        (lambda modes, noise, _: 1e9 + 6 * modes + noise, 0.98),
    ],
)
def test_ways_in_which_a_sensor_follows_the_word(heat, least):
    x = plant(heat)
    model = learned(x)
    assert novel(model, x[LEARNED:]) < 0.015
    assert novel(model, with_next_mode(x[LEARNED:])) > least


def test_two_words_that_never_meet():
    x = plant(at_gap(0), others=3)
    x["valve"] = np.where((x["mode"] == "idle") | (x.s0 > 0), "shut", "open")
    model, later = learned(x), x[LEARNED:]
    assert novel(model, later) < 0.015
    assert novel(model, later.assign(mode="idle", valve="open")) == 1


def test_gaps_and_glitches_do_not_spoil_it_and_a_gap_rules_nothing_out():
    x = plant(at_gap(6))
    x.loc[:LEARNED:10, "heat"], x.loc[1:LEARNED:10, "mode"], x.loc[2:LEARNED:1000, "heat"] = (
        np.nan,
        None,
        1e12,
    )
    x["dead"], x["constant"] = np.nan, 7.0
    model, wrong = learned(x), with_next_mode(x[LEARNED:])
    assert novel(model, wrong) > 0.95
    assert novel(model, wrong.assign(s1=np.nan)) > 0.95
    assert novel(model, wrong.assign(heat=np.nan)) < 0.03
    assert novel(model, wrong.assign(mode=None)) < 0.03


def test_a_word_that_nothing_follows_is_never_ruled_out():
    assert learned(plant(at_gap(0), others=3)).codebook().contexts is None


@pytest.mark.parametrize("run", [200, 700, 2000])
def test_long_runs_of_a_word_are_told_by_a_sensor_that_follows_and_not_by_those_that_wander(run):
    modes = np.arange(9000) // run % 3
    x = plant(at_gap(6), modes=modes)
    x.iloc[:, :10] = lfilter([1], [1, -0.999], x.iloc[:, :10], axis=0)
    som = learned(x)
    assert ruled_out(som, x[LEARNED:]) < 0.01
    assert ruled_out(som, with_next_mode(x[LEARNED:])) > 0.95


def test_a_word_that_has_moved_into_the_range_of_another_gets_a_new_version():
    x = plant(at_gap(4), noisy=40, modes=np.random.default_rng(1).integers(3, size=40_000))
    som = learned(x, SOM(shape=(3, 3), memory=5000))
    som.learn(x[LEARNED:20_000])
    x.loc[x["mode"] == "idle", "heat"] += 2
    assert novel(som, x[35_000:]) > 0.05
    som.learn(x[20_000:35_000])
    assert novel(som, x[35_000:]) < 0.02


def test_every_way_to_a_version_gives_the_same_answers(tmp_path):
    x = plant(at_gap(4))
    som, wrong = learned(x), with_next_mode(x[LEARNED:][:200])
    novelty = som.encode(wrong).novelty
    assert np.mean(novelty == RULED_OUT_NOVELTY) > 0.3
    assert [som.encode(row).novelty for row in wrong.to_dict("records")] == novelty.tolist()
    som.save(tmp_path / "model")
    for other in (somstream.load(tmp_path / "model"), Encoder(som.codebook())):
        assert other.encode(wrong).novelty.tolist() == novelty.tolist()
    in_parts = SOM(shape=(4, 4))
    for start in range(0, LEARNED, 1250):
        in_parts.learn(x[start : start + 1250])
    assert in_parts.publish() == som.codebook().version


def test_it_lasts_through_a_rollback():
    x = plant(at_gap(6), noisy=40)
    som = learned(x)
    version = som.codebook().version
    som.learn(x[LEARNED:6000].assign(mode="fill"))
    som.rollback(version)
    for stop in (6100, 8000):
        som.learn(x[6000:stop])
        som.publish()
        assert novel(som, x[8000:]) < 0.02
        assert novel(som, with_next_mode(x[8000:])) > 0.95


@pytest.mark.parametrize("make", [lambda: SOM(shape=(4, 4)), LVQ])
@pytest.mark.parametrize("news", [{"mode": "fill"}, {"flow": 1.0}])
def test_it_lasts_through_a_new_column_soon_after_a_rollback(make, news, tmp_path):
    x = plant(at_gap(6), noisy=40)
    model = learned(x, make())
    model.rollback(model.codebook().version)
    if "flow" in news:
        model.configure(features=["flow"])
        x = x.assign(flow=np.nan)
    model.learn(x[LEARNED:][:1].assign(**news), [0])
    model.save(tmp_path / "model")
    loaded = somstream.load(tmp_path / "model")
    assert loaded.publish() == model.publish()
    assert novel(model, x[8000:]) < 0.02
    assert novel(model, with_next_mode(x[8000:])) > 0.95


def rolled_back_and_taught(model, x):
    model.rollback(model.codebook().version)
    model.learn(x, (x.s0 > 0).to_numpy(int))
    model.publish()
    return model


@pytest.mark.parametrize("make", [SOM, LVQ])
def test_it_lasts_where_the_rows_since_a_rollback_have_only_one_word(make):
    x = plant(at_gap(6), noisy=3, modes=np.arange(12_000) // 1250 % 3)
    model = rolled_back_and_taught(learned(x, make()), x[LEARNED:6200])
    assert ruled_out(model, x[7500:]) < 0.01
    assert ruled_out(model, with_next_mode(x[7500:])) > 0.95


def test_the_prototypes_that_an_lvq_goes_on_from_do_not_pass_for_samples():
    x = plant(at_gap(6), noisy=3, modes=np.arange(12_000) // 1250 % 3)
    later = x[LEARNED:10_500].assign(heat=x.heat - 4 * (x["mode"] == "run"))
    lvq = rolled_back_and_taught(learned(x, LVQ()), later)
    assert lvq.codebook().contexts is not None
    assert ruled_out(lvq, x[x["mode"] == "idle"]) < 0.01


@pytest.mark.parametrize("change", ["level", "category"])
def test_the_tests_from_before_a_rollback_give_way_to_a_change(change):
    x = plant(at_gap(6), noisy=3, modes=np.random.default_rng(1).integers(3, size=13_000))
    som = learned(x)
    if change == "level":
        x = with_next_mode(x)
        wrong = with_next_mode(x)
    else:
        som.configure(features=["valve"])
        x, wrong = (x.assign(valve=np.where(sign * x.s1 > 0, "open", "shut")) for sign in (1, -1))
    rolled_back_and_taught(som, x[LEARNED:7000])
    assert ruled_out(som, x[7000:]) < 0.01
    som.learn(x[7000:11_000])
    som.publish()
    assert ruled_out(som, x[11_000:]) < 0.01 < 0.8 < ruled_out(som, wrong[11_000:])


def test_the_few_rows_since_a_rollback_rule_out_none_that_came_before():
    x = plant(at_gap(0), noisy=3)
    som = learned(x)
    rolled_back_and_taught(som, x[(x["mode"] == "idle") == (x.s1 > 0)][:1500])
    assert ruled_out(som, x[:LEARNED]) < 0.01


def test_a_model_that_is_saved_without_its_live_state_keeps_what_no_version_had_yet(tmp_path):
    x = plant(at_gap(6), noisy=40)
    som = SOM(shape=(4, 4))
    som.learn(x[:50])
    som.configure(publish="manual")
    som.learn(x[50:LEARNED])
    som.save(tmp_path / "model", resume=False)
    loaded = somstream.load(tmp_path / "model")
    loaded.learn(x[LEARNED:][:10])
    loaded.publish()
    assert novel(loaded, x[8000:]) < 0.02
    assert novel(loaded, with_next_mode(x[8000:])) > 0.95


@pytest.mark.parametrize(
    ("field", "value"), [("columns", np.array([99])), ("weights", np.zeros((1, 2))), ("limit", "high")]
)
def test_malformed_contexts_are_refused(field, value):
    book = learned(plant(at_gap(6), noisy=1)).codebook()
    contexts = Contexts.of(book)
    setattr(contexts.discriminants[0], field, value)
    with pytest.raises(Damaged, match="knows of its words is malformed"):
        Encoder(msgspec.structs.replace(book, contexts=contexts.to_array()))
