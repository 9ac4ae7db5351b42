"""What the OpenAPI document says of the ops in words and examples. An op needs no entry here."""

from typing import Any

SUMMARIES = {
    "create": "Make a model, unless it exists with these options.",
    "learn": "Learn samples, in order. The reply comes once they are on disk.",
    "encode": "Each sample's nearest unit, its distance and its novelty.",
    "classify": "Each sample's label, and the chance that it is right.",
    "evaluate": "How well a version classifies, alone or beside another.",
    "scan": "Judge rows against one version, and change nothing.",
    "incidents": "The model's incidents, oldest first.",
    "states": "The model's operating states.",
    "decode": "The samples that codes of a version stand for.",
    "relabel": "Rename or merge a class, or with null retire it.",
    "configure": "Change options of a running model.",
    "accept": "Say that an incident was normal.",
    "name_state": "Name an operating state, or with null take its name away.",
    "drop": "Delete the model and all its versions.",
    "import": "Make a model from a file that was uploaded.",
    "download": "The next bytes of an export or a backup. They are empty at its end.",
    "upload": "Send a part of a model file, to import.",
}
"""For the requests whose docstrings do not say it."""

EXAMPLES: dict[str, dict[str, Any]] = {
    "create": {"kind": "lvq"},
    "learn": {"x": [[40, 8, 8], [8, 14, 14]], "y": ["bolt", "nut"]},
    "encode": {"x": [38, 9, 8]},
    "classify": {"x": [38, 9, 8], "with": ["scores"]},
    "evaluate": {"x": [[41, 8, 9], [7, 13, 15]], "y": ["bolt", "nut"]},
    "scan": {"x": [[40, 8, 8], [41, 8, 9]]},
    "relabel": {"old": "nut", "new": "hex nut"},
    "configure": {"options": {"publish": "manual"}},
}
