import doctest
import pickle
import sys

import msgspec
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
    check_set_output_transform_pandas,
)

import somstream
from somstream.protocol.options import KINDS
from somstream.sklearn import ASSOM, LVQ, SOM

WINE = load_wine(as_frame=True)
X, Y = WINE.data, WINE.target.map(dict(enumerate(["barolo", "grignolino", "barbera"])))


@pytest.mark.filterwarnings("ignore:X .* feature names")  # which the checks provoke
@pytest.mark.parametrize("estimator", [SOM(), LVQ(), ASSOM()], ids=repr)
def test_scikit_learns_own_checks_pass(estimator):
    name = type(estimator).__name__
    check_estimator(estimator, on_skip=None)
    check_dataframe_column_names_consistency(name, estimator)
    if hasattr(estimator, "transform"):
        check_set_output_transform_pandas(name, estimator)


@pytest.mark.parametrize("cls", [SOM, LVQ, ASSOM])
def test_the_parameters_have_the_defaults_of_the_options_and_the_example_runs(cls):
    parameters = cls().get_params()
    del parameters["passes"], parameters["shuffle"], parameters["random_state"]
    assert parameters.items() <= msgspec.structs.asdict(KINDS[cls.__name__.lower()]()).items()
    failed, attempted = doctest.testmod(sys.modules[cls.__module__])
    assert attempted and not failed


def test_a_grid_search_tunes_a_map_in_a_pipeline():
    pipeline = make_pipeline(SOM(), StandardScaler(), LogisticRegression()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"som__shape": [1, (3, 3)]}, cv=3, error_score="raise").fit(X, Y)
    assert search.best_params_ == {"som__shape": (3, 3)}
    assert search.best_score_ > 0.9
    assert list(search.best_estimator_[0].transform(X)) == [f"som{unit}" for unit in range(9)]


def test_a_grid_search_tunes_lvq_on_raw_columns():
    search = GridSearchCV(LVQ(), {"scale": ["none", "auto"]}, cv=3, error_score="raise").fit(X, Y)
    assert search.best_score_ > 0.9
    assert search.best_estimator_.model_.codebook().features == tuple(X)
    assert set(search.best_estimator_.model_.classify(X).label) == set(Y)


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_transform_agrees_with_encode_despite_gaps_and_offsets(distance):
    x = X.to_numpy() + (1e6 if distance == "euclidean" else 0)
    x[np.random.default_rng(0).random(x.shape) < 0.2] = np.nan
    x[0] = np.nan
    som = SOM((3, 3), distance=distance).fit(x)
    distances, encoded = som.transform(x), som.model_.encode(x)
    assert np.isnan(distances[0]).all()
    assert som.predict(x).tolist() == encoded.code.tolist()
    np.testing.assert_allclose(distances[1:].min(1), encoded.distance[1:], atol=1e-5)
    assert som.score(x) == pytest.approx(-som.model_.quality(x).quantization_error)


def test_partial_fit_is_the_models_own_learning():
    estimator, model = SOM((3, 3), random_state=3), somstream.SOM(shape=(3, 3), seed=3)
    for start in range(0, len(X), 50):
        estimator = pickle.loads(pickle.dumps(estimator.partial_fit(X[start : start + 50])))
    model.learn(X)
    np.testing.assert_array_equal(estimator.cluster_centers_, model.live_encoder().codebook.weights)


def test_a_class_may_first_appear_in_a_later_batch():
    lvq = LVQ().partial_fit(X[:100], Y[:100])
    assert lvq.classes_.tolist() == ["barolo", "grignolino"]
    lvq.partial_fit(X[100:], Y[100:])
    assert lvq.classes_.tolist() == ["barbera", "barolo", "grignolino"]
    assert lvq.score(X, Y) > 0.9


@pytest.mark.parametrize("y", [Y == "barolo", WINE.target * 2.0, Y.astype("category")])
def test_labels_come_back_as_they_were_given(y):
    x = X.copy()
    x.iloc[0] = np.nan
    lvq = LVQ().fit(x, y)
    assert lvq.predict(x).dtype == np.asarray(y).dtype
    assert lvq.score(x, y) > 0.9
    assert np.ptp(lvq.predict_proba(x)[0]) == 0


def test_assom_tells_tones_apart_whatever_their_phase():
    rng = np.random.default_rng(0)
    tones = rng.integers(3, size=600)
    x = np.sin((0.4 + 0.5 * tones[:, None]) * np.arange(48) + rng.uniform(0, 7, (600, 1)))
    table = pd.DataFrame(x + 0.3 * rng.normal(size=x.shape)).add_prefix("t")
    pipeline = make_pipeline(ASSOM(8, window=16, hop=4), StandardScaler(), LogisticRegression())
    assert cross_val_score(pipeline, table, tones, cv=2).min() > 0.95
    assert pipeline.fit(table, tones)[0].components_.shape == (8, 2, 16)


def test_a_bad_option_is_named_and_leaves_the_estimator_unfitted():
    som = SOM(lattice="round")
    with pytest.raises(ValueError, match="option lattice"):
        som.fit(X)
    assert not hasattr(som, "model_")


def test_masked_values_and_placeholders_are_missing():
    gaps = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    masked = np.ma.masked_equal(np.nan_to_num(gaps, nan=-9999), -9999)
    expected = SOM((3, 3)).fit(gaps)
    placeholders = SOM((3, 3), missing=dict.fromkeys(range(X.shape[1]), -9999))
    for som, x in ((SOM((3, 3)), masked), (placeholders, masked.data)):
        np.testing.assert_array_equal(som.fit(x).cluster_centers_, expected.cluster_centers_)
        np.testing.assert_array_equal(som.transform(x), expected.transform(gaps))
    np.testing.assert_array_equal(
        LVQ().fit(masked, Y).predict_proba(masked), LVQ().fit(gaps, Y).predict_proba(gaps)
    )
    with pytest.raises(ValueError, match="NaN"):
        ASSOM().fit(masked)
    with pytest.raises(ValueError, match="y has masked"):
        LVQ().fit(X, np.ma.masked_equal(WINE.target, 2))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_frame_may_have_words_and_angles(dtype):
    rng = np.random.default_rng(0)
    modes = rng.choice(["idle", "run"], 300)
    frame = pd.DataFrame({"wind": rng.uniform(-20, 20, 300) % 360, "mode": pd.Series(modes, dtype=dtype)})
    frame.loc[0, "mode"] = None
    assert cross_val_score(LVQ(types={"wind": "angle"}), frame, modes, cv=2, error_score="raise").min() > 0.98
    som = SOM((3, 3), types={"wind": "angle"}).fit(frame)
    assert set(som.cluster_centers_[:, 1]) == {"idle", "run"}
    assert all(abs(wind - 180) > 159 for wind in som.cluster_centers_[:, 0])
    np.testing.assert_allclose(som.transform(frame).min(1), -som.score_samples(frame), atol=1e-5)
    with pytest.raises(ValueError, match="column of words"):
        ASSOM().fit(frame)


@pytest.mark.parametrize(("first", "later"), [(bool, int), (int, bool)])
def test_true_is_1_as_in_scikit_learn(first, later):
    y = (Y == "barolo").to_numpy()
    mixed, alike = (
        LVQ().fit(X, y.astype(first)).partial_fit(X, y.astype(each)).partial_fit(X, y.astype(each))
        for each in (later, first)
    )
    np.testing.assert_array_equal(mixed.predict_proba(X), alike.predict_proba(X))
    assert LVQ(class_weight={later(1): 1e9}).fit(X, y.astype(first)).predict(X).all()
