"""Pickling of state, in a protocol that every supported Python reads."""

import pickle

from . import Error

_PROTOCOL = 5


def dump(state: object, owner: object) -> bytes:
    try:
        return pickle.dumps(state, _PROTOCOL)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise Error(f"what {type(owner).__name__}.snapshot() returned cannot be pickled: {error}") from None
