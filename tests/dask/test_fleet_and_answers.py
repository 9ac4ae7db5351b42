import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import somstream
from somstream.dask import classify, encode, fit, fit_groups
from tests.dask.archives import NAMES, regimes

X, Y = regimes(3000)
TABLE = pd.DataFrame(X, pd.date_range("2024-01-01", periods=len(X), freq="s"), NAMES)
FLEET = TABLE.assign(pump=np.random.default_rng(0).choice(["a", "b", "c"], len(X)), state=Y)


@pytest.fixture(scope="module")
def som():
    model = somstream.SOM(shape=(4, 4))
    model.learn(TABLE, [y if y % 2 else str(y) for y in Y.tolist()])
    model.publish()
    return model


def test_each_group_gets_what_it_would_have_learned_alone_and_in_order():
    template = somstream.SOM(shape=(3, 3), seed=5)
    models = fit_groups(template, dd.from_pandas(FLEET, npartitions=40), "pump", "state")
    assert sorted(models) == ["a", "b", "c"]
    assert template.seen == 0
    for pump, rows in FLEET.groupby("pump"):
        alone = somstream.SOM(shape=(3, 3), seed=5)
        alone.learn(rows[NAMES], rows.state)
        assert models[pump].codebook().version == alone.publish()


def test_then_keeps_the_models_on_the_workers():
    data = dd.from_pandas(FLEET, npartitions=3)
    counts = fit_groups(somstream.SOM(shape=2), data, "pump", then=lambda pump, model: model.seen)
    assert counts == FLEET.pump.value_counts().to_dict()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FLEET.assign(pump=FLEET.pump.where(FLEET.state > 0)), "no value in the column 'pump'"),
        (FLEET.assign(flow=np.where(FLEET.pump == "b", np.inf, 0)), "group 'b': x, row 0, feature 'flow'"),
        (TABLE, "not a column"),
    ],
)
def test_no_row_is_dropped_quietly(table, message):
    with pytest.raises(somstream.BadRequest, match=message):
        fit_groups(somstream.SOM(shape=2), dd.from_pandas(table, npartitions=3), "pump")


def test_encode_keeps_the_index_and_matches_columns_by_name(som):
    lazy = encode(
        som, dd.from_pandas(TABLE[NAMES[::-1]], npartitions=4), with_=["residual", "position", "label"]
    )
    answers, expected = lazy.compute(), som.encode(X, with_=["residual", "position", "label"])
    assert lazy.known_divisions
    assert answers.index.equals(TABLE.index)
    assert set(answers.version) == {expected.version}
    for field in ("code", "distance", "novelty", "label"):
        assert answers[field].tolist() == getattr(expected, field).tolist()
    np.testing.assert_array_equal(answers[[f"residual_{name}" for name in NAMES]], expected.residual)
    np.testing.assert_array_equal(answers[["position_0", "position_1"]], expected.position)


def test_classify_keeps_label_types_and_answers_for_empty_rows(som):
    x = X.copy()
    x[1500] = np.nan
    answers = classify(som.codebook(), da.from_array(x, (700, 2))).compute()
    expected = som.classify(x)
    assert answers.index.tolist() == list(range(len(x)))
    assert pd.isna(answers.label[1500])
    assert answers.label.drop(1500).tolist() == np.delete(expected.label, 1500).tolist()
    np.testing.assert_array_equal(answers.confidence, expected.confidence)


def test_the_version_is_fixed_when_the_answers_are_asked_for():
    som = somstream.SOM(shape=4)
    som.learn(X[:100])
    first, lazy = som.codebook().version, encode(som, da.from_array(X, (1000, 4)))
    som.learn(X)
    assert set(lazy.version.compute()) == {first} != {som.publish()}


def test_episodes_get_one_answer_each():
    episodes, assom = X.reshape(-1, 10, 4), somstream.ASSOM(shape=3)
    assom.learn(episodes=episodes)
    answers = encode(assom, da.from_array(episodes, (70, 5, 4)), with_="energy").compute()
    assert answers.code.tolist() == assom.encode(episodes=episodes).code.tolist()
    assert list(answers)[-3:] == ["energy_0", "energy_1", "energy_2"]


def test_a_bad_request_is_refused_before_anything_is_computed(som):
    with pytest.raises(somstream.BadRequest, match="with has 'colour'"):
        encode(som, da.from_array(X), with_=["colour"])


def test_parquet_files_whose_partitions_dask_regroups(som, tmp_path):
    """Reading only some of the columns makes Dask join neighboring files."""
    wide = FLEET.assign(**{f"unused{number}": 0.0 for number in range(20)})
    dd.from_pandas(wide, npartitions=12).to_parquet(tmp_path)
    data = dd.read_parquet(tmp_path, calculate_divisions=True)
    assert len(data.state.to_delayed()) < data.npartitions

    coded = data.assign(code=encode(som, data[NAMES]).code)[["flow", "code"]].compute()
    assert coded.code.tolist() == som.encode(X).code.tolist()
    assert np.mean(fit(somstream.SOM(shape=(4, 4)), data[NAMES], data.state).classify(X).label == Y) > 0.9
    alone = somstream.SOM(shape=4)
    alone.learn(FLEET.loc[FLEET.pump == "a", NAMES])
    grouped = fit_groups(somstream.SOM(shape=4), data[[*NAMES, "pump"]], "pump")
    assert grouped["a"].codebook().version == alone.publish()


def test_classify_keeps_booleans_and_refuses_to_take_true_for_1():
    model, x = somstream.LVQ(), np.array([[0.0], [9.0]] * 10)
    model.learn(x, labels := [True, False] * 10)
    model.publish()
    assert repr(classify(model, da.from_array(x, (1, 1))).compute().label.tolist()) == repr(labels)
    model.relabel(False, 1)
    with pytest.raises(somstream.BadRequest, match="True from 1"):
        classify(model, da.from_array(x))
