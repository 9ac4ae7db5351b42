"""The controls on all the models that match a pattern."""

from datetime import UTC, datetime

import numpy as np
import pytest

from tests.cli.tables import new_name


@pytest.fixture
def fleet(client):
    """Its name, two members with several versions each, and a model that the pattern does not match."""
    name, random = new_name(), np.random.default_rng(0)
    models = [client.create(name + end, shape=(2, 2)) for end in (".a", ".b", "x")]
    for model in models:
        for _ in range(2):
            model.learn(random.normal(size=(50, 2)), ["worn"] * 50)
            model.publish()
    return name, models[:2], models[2]


def test_each_control_reaches_those_that_match_and_no_other(run, fleet):
    name, members, other = fleet
    before = other.describe()
    assert run(f"models {name}.*").stdout.split() == [model.name for model in members]
    pinned = run(f"pin {name}.*")
    assert f"matches 2 models: {name}.a, {name}.b." in pinned.stderr
    assert pinned.stdout.splitlines() == [f"{model.name} {model.describe().pinned}" for model in members]
    assert run(f"publish {name}.?").stdout == pinned.stdout
    run(f"pin {name}.* --off")
    run(f"configure {name}.[ab] --set publish=manual")
    run(f"relabel {name}.* worn bad --yes")
    for model in members:
        assert (model.describe().pinned, model.describe().options["publish"]) == (None, "manual")
        assert model.classify([0, 0]).label == "bad"
    assert other.describe() == before


def test_it_asks_once_and_refuses_a_pattern_that_matches_none(run, fleet):
    name = fleet[0]
    assert "--yes" in run(f"drop {name}.*", status=1).stderr
    assert run(f"drop {name}.*", answer="y\n").stderr.count("these 2 models") == 1
    assert run(f"models {name}*").stdout.split() == [name + "x"]
    assert "no model matches" in run(f"drop {name}.* --yes", status=1).stderr


def test_it_goes_on_past_a_model_that_fails(run, client, fleet):
    name, members, _ = fleet
    client.create(f"{name}.0")
    assert f"failed for 1 of 3 models: {name}.0" in run(f"pin {name}.*", status=1).stderr
    assert all(model.describe().pinned for model in members)


def test_a_version_serves_the_models_that_have_it(run, fleet):
    name, (first, second), _ = fleet
    version, before = first.versions()[0].version, second.describe()
    assert f"{name}.b has no version" in run(f"rollback {name}.* {version} --yes", status=1).stderr
    assert (first.describe().version, second.describe()) == (version, before)
    assert "forget" not in run(f"rollback {name}.* nonesuch", status=1).stderr


def test_a_time_stands_for_each_models_own_version(run, fleet):
    name, members, other = fleet
    latest = [model.versions()[-1] for model in members]
    time = f"{datetime.fromtimestamp(latest[-1].time, UTC):%Y-%m-%dT%H:%M:%SZ}"
    assert "2001-01-01 or earlier" in run(f"prune {name}.* 2001-01-01 --yes", status=1).stderr
    run(f"prune {name}.* {time}", answer="y\n")
    assert [model.versions() for model in members] == [[entry] for entry in latest]
    assert len(other.versions()) > 1
