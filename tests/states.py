"""A model's stored state, opened so that a test can change it."""

from somstream.formats.numbers import STATE_FORMAT
from somstream.formats.sealed import seal, unseal


def unseal_state(data):
    return unseal(data, STATE_FORMAT, "the state")


def seal_state(state):
    return seal(state, STATE_FORMAT)
