"""JSON schemas for the fields that the requests and results leave untyped, as they take many forms."""

from typing import Any

from somstream.protocol.limits import MAX_NAME_LENGTH

Schema = dict[str, Any]


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _any_of(*schemas: Schema, **notes: Any) -> Schema:
    return {"anyOf": list(schemas), **notes}


def _list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _one_or_each(item: Schema, description: str) -> Schema:
    return _any_of(item, _list_of(item), ref("Packed"), description=description)


_NULL, _NUMBER = {"type": "null"}, {"type": ["number", "null"]}
_VALUE = {"type": ["number", "string", "boolean", "null"]}
_BATCH = _any_of(_list_of(ref("Sample")), ref("Packed"))
_LABEL_OR_EACH = _any_of(ref("Label"), _list_of(ref("Label")))

SHARED: dict[str, Schema] = {
    "Packed": {
        "description": "An array as its bytes, in C order.",
        "type": "object",
        "properties": {
            "dtype": {"type": "string", "examples": ["<f4"]},
            "shape": _list_of({"type": "integer"}),
            "data": {"type": "string", "contentEncoding": "base64"},
        },
        "required": ["dtype", "shape", "data"],
    },
    "Array": _any_of(
        _list_of(_any_of(_NUMBER, _list_of(_any_of(_NUMBER, _list_of(_NUMBER))))),
        ref("Packed"),
        description="Nested lists of numbers, with null for what is missing; or packed.",
    ),
    "Sample": _any_of(
        _list_of(_VALUE),
        {"type": "object", "additionalProperties": _VALUE},
        description="Its values in order, or by feature. A string is a category, and null is missing.",
    ),
    "Label": {"type": ["string", "integer", "boolean", "null"], "maxLength": MAX_NAME_LENGTH},
    "Time": {"type": ["number", "string", "null"], "description": "Unix seconds, or ISO 8601 text."},
}

IN_REQUESTS: dict[str, Schema] = {
    "id": {"description": "Any value of up to 1 KiB, which the reply echoes."},
    "x": _any_of(ref("Sample"), _BATCH, _NULL, description="One sample, or a batch of them."),
    "episodes": _any_of(_list_of(_BATCH), ref("Packed"), _NULL, description="For an assom, in place of x."),
    "y": _one_or_each(ref("Label"), "A label for each sample or episode."),
    "time": _one_or_each(ref("Time"), "One for each sample or episode, or one for all."),
    "since": ref("Time"),
    "old": ref("Label"),
    "new": ref("Label"),
    "code": _one_or_each({"type": "number"}, "A unit of the version, or several."),
}

IN_REPLIES: dict[str, Schema] = {
    "id": {"description": "That of the request."},
    "label": _LABEL_OR_EACH,
    "labels": _LABEL_OR_EACH,
    "classes": _LABEL_OR_EACH,
    "x": _any_of(ref("Sample"), _BATCH, _list_of(_BATCH), description="In the user's own features."),
    **dict.fromkeys(
        ("code", "second", "state"), _one_or_each({"type": ["integer", "null"]}, "One for each sample.")
    ),
    **dict.fromkeys(
        ("distance", "novelty", "confidence", "score"), _one_or_each(_NUMBER, "One for each sample.")
    ),
    **dict.fromkeys(("scores", "reasons", "residual", "position", "energy"), _any_of(ref("Array"), _NULL)),
    **dict.fromkeys(("scale", "weights", "bases", "projection", "hits"), _any_of(ref("Array"), _NULL)),
}
