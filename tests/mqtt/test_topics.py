import pytest

from somstream.mqtt.topics import Topics
from somstream.protocol.errors import BadRequest
from somstream.protocol.ops import is_model_name


@pytest.mark.parametrize(
    ("pattern", "model", "topic", "route"),
    [
        ("plant/{model}", "{model}", "plant/p1", ("p1", None)),
        ("plant/{model}/{feature}", "pump.{model}", "plant/7/heat", ("pump.7", "heat")),
        ("{model}/+/{model}/#", "{model}", "north/x/p1/a/b", ("north.p1", None)),
        ("plant/{model}/#", "{model}", "plant/p1", ("p1", None)),
        ("boiler/{feature}/{feature}", "boiler", "boiler/in/heat", ("boiler", "in.heat")),
        ("plant/{model}", "{model}", "plant/p1/heat", None),
        ("+/{model}/{feature}", "{model}", "somstream/p1/incident", None),
        ("+/{model}/{feature}", "{model}", "plant/p1/state", ("p1", "state")),
    ],
)
def test_a_topic_names_its_model_and_feature(pattern, model, topic, route):
    assert Topics([pattern], model, "somstream/{model}").route(topic) == route


def test_levels_that_cannot_be_names_get_a_model_each():
    topics = Topics(["z/{model}"], "{model}", "somstream/{model}")
    names = {
        topics.route(f"z/{level}").model for level in ("a b", "a_b", "a*b", "", "Küche", "{}", "x" * 999)
    }
    assert len(names) == 7
    assert all(map(is_model_name, names))


@pytest.mark.parametrize(
    ("pattern", "model", "results", "fault"),
    [
        ("plant/#", "{model}", "out", "has no {model}"),
        ("plant/pump-{model}", "{model}", "out", "whole level"),
        ("plant/#/{model}", "{model}", "out", "whole level"),
        ("plant/{machine}", "pump", "out", "whole level"),
        ("$share/group/plant/{model}", "{model}", "out", "shared subscription"),
        ("plant/{model}", "pump", "out", "would mix all machines"),
        ("plant/{model}", "a b.{model}", "out", "letters, digits"),
        ("plant/{model}", "{model}", "out/#", "no wildcards"),
    ],
)
def test_a_mistaken_pattern_is_named(pattern, model, results, fault):
    with pytest.raises(BadRequest, match=fault):
        Topics([pattern], model, results)
