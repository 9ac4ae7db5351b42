import json

import numpy as np
import pandas as pd
import pytest

from tests.cli.tables import frame_of, new_name


def write_orders(path, count, seed, spellings=("True", "False")):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {"amount": rng.normal(50, 9, count).round(2), "shop": rng.choice(["web", "till"], count)}
    )
    y = (x.amount + rng.normal(0, 3, count) > 60).to_numpy()
    x.assign(fraud=np.where(y, *spellings)).to_csv(path, index=False)
    return x, y


@pytest.fixture
def orders(run, client):
    write_orders("first.csv", 300, 0)
    run(f"feed {(name := new_name())} first.csv --kind lvq --label fraud --set publish=manual")
    return client.model(name)


def test_a_candidate_is_compared_with_the_served_version(run, orders):
    orders.pin(served := orders.publish())
    orders.learn(*write_orders("more.csv", 2000, 1))
    candidate, test = orders.publish(), write_orders("test.csv", 500, 2, ("TRUE", "FALSE"))
    line, expected = f"evaluate {orders.name} --against {served}", orders.evaluate(*test, against=served)
    assert json.loads(run(f"{line} test.csv --label fraud --json").stdout) == json.loads(
        json.dumps(expected.to_wire())
    )
    lines = [each.split() for each in run(f"{line} test.csv --label fraud").stdout.splitlines()]
    assert ["version", candidate, served] in lines
    assert ["auc", f"{expected.auc:.4f}", f"{expected.against.auc:.4f}"] in lines
    assert "no labelled sample has come since" in run(line, 1).stderr
    assert "--label" in run(f"{line} test.csv", 1).stderr
    orders.learn(*test)
    assert json.loads(run(f"{line} --json").stdout)["accuracy"] == expected.accuracy


def test_a_file_needs_the_features_of_both_versions(run, orders):
    old, (x, y) = orders.publish(), write_orders("test.csv", 200, 1)
    orders.configure(features=["hour"])
    orders.learn(x.assign(hour=np.arange(200) % 24), y)
    new, line = orders.publish(), f"evaluate {orders.name} test.csv --label fraud"
    run(f"{line} --version {old}")
    for first, second in ((old, new), (new, old)):
        assert "feature 'hour'" in run(f"{line} --version {first} --against {second}", 1).stderr


def test_booleans_weights_and_reasons_from_the_command_line(run, orders):
    assert {repr(label) for label in orders.describe().stats["classes"]} == {"True", "False"}
    x, _ = write_orders("test.csv", 200, 2)
    plain = frame_of(run(f"classify {orders.name} test.csv --label fraud --with scores,reasons"))
    expected = orders.classify(x, with_=["reasons"])
    assert plain["label"].tolist() == expected.label.tolist()
    np.testing.assert_array_equal(plain[["reasons.amount", "reasons.shop"]], expected.reasons)
    for setting in ("class_weight=balanced", "class_weight.true=20"):
        run(f"configure {orders.name} --set {setting}")
        assert orders.classify(x).label.sum() > expected.label.sum()
    run(f"relabel {orders.name} true fraud --yes")
    assert set(orders.classify(x).label) == {"fraud", False}


def test_a_files_true_goes_to_a_text_class_that_the_model_has(run, client):
    x, y = write_orders("orders.csv", 100, 0, ("TRUE", "FALSE"))
    model = client.create(new_name(), "lvq")
    model.learn(x, y.astype(str))
    run(f"feed {model.name} orders.csv --label fraud")
    assert set(model.describe().stats["classes"]) == {"True", "False"}


def evaluated_and_fed(run, client, own, spellings):
    """A model of the classes `own`, after a file that spells them as `spellings`."""
    x, y = write_orders("orders.csv", 100, 0, spellings)
    model, labels = client.create(new_name(), "lvq"), np.where(y, *own)
    model.learn(x, labels)
    result = json.loads(run(f"evaluate {model.name} orders.csv --label fraud --json").stdout)
    assert result["confusion"] == model.evaluate(x, labels).confusion
    run(f"feed {model.name} orders.csv --label fraud")
    return model, x


@pytest.mark.parametrize("names", [("1", "2"), ("1.0", "1.5"), ("007", "7"), (" a", "b "), (" 1", "e\u0301")])
def test_a_files_number_goes_to_a_text_class_that_the_model_has(run, client, names):
    model, _ = evaluated_and_fed(run, client, names, names)
    assert set(model.describe().stats["classes"]) == set(names)


@pytest.mark.parametrize("own, spellings", [((True, False), ("1", "0")), ((1, 0), ("TRUE", "FALSE"))])
def test_a_files_yes_and_no_go_to_the_models_however_they_are_spelled(run, client, own, spellings):
    model, x = evaluated_and_fed(run, client, own, spellings)
    assert set(map(repr, model.describe().stats["classes"])) == set(map(repr, own))
    assert "sensor is new" not in run(f"evaluate {model.name} orders.csv --label-value 1").stderr
    x.assign(heat=x.amount**2).to_csv("wider.csv", index=False)
    assert "features=heat" in run(f"evaluate {model.name} wider.csv --label-value 1").stderr
    run(f"relabel {model.name} {own[0]} {spellings[0]} --yes")
    assert set(map(repr, model.describe().stats["classes"])) == {spellings[0].title(), repr(own[1])}


def test_labels_that_are_no_classes_stop_it(run, orders):
    write_orders("test.csv", 50, 1, ("bad", "good"))
    assert "no label is a class" in run(f"evaluate {orders.name} test.csv --label fraud", 1).stderr


def test_weights_are_set_one_by_one_and_a_class_that_is_not_there_is_named(run, orders):
    assert "no class" not in run(f"configure {orders.name} --set class_weight.True=20").stderr
    assert "no class 'fraud'" in run(f"configure {orders.name} --set class_weight.fraud=5").stderr
    run(f"configure {orders.name} --set class_weight.TRUE=9")
    assert orders.describe().options["class_weight"] == {"true": 9, "fraud": 5}
    run(f"configure {orders.name} --set class_weight={{}}")
    assert not orders.describe().options["class_weight"]
