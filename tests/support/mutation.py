"""Change sound JSON in ways that a buggy client, server or logger might."""

import copy

ODD_VALUES = [
    *(None, True, 0, -1, 1.5, 10**30, float("nan"), float("inf"), "", " ", "x", "0", "\0", "\ud83d", "İ²", "{", "[1]"),
    *([], {}, [None], [[]], [{}], ["x"], {"": None}, {"type": "text"}, {"type": []}, [{"type": "text", "text": 1}]),
]


def places(node):
    """Each container within a value, with each of its keys."""
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


def mutated(value, rng, most=2):
    """A copy in which a few members are gone, doubled, odd, or those of another place."""
    value = copy.deepcopy(value)
    for _ in range(rng.randint(1, most)):
        if not (found := list(places(value))):
            break
        (holder, key), (other, other_key), roll = rng.choice(found), rng.choice(found), rng.random()
        if roll < 0.2:
            del holder[key]
        elif roll < 0.3 and isinstance(holder, list):
            holder.insert(key, copy.deepcopy(holder[key]))
        else:
            holder[key] = copy.deepcopy(other[other_key] if roll < 0.45 else rng.choice(ODD_VALUES))
    return value
