"""What stands in for the folded messages. To add a policy, write its class and list it here with its traits."""

from __future__ import annotations

from typing import NamedTuple

from clearhead.policies.builtin import Belief, Full, Summary
from clearhead.policies.fold import Policy
from clearhead.settings import Settings


class Traits(NamedTuple):
    """What the rest of a step does differently under a policy."""

    leaves_out: bool = True
    """Whether anything may be shortened or folded, and so needs recall."""
    tracks_the_work: bool = True
    """Whether the model can record claims, and the conversation is searched for what a step needs."""
    summarises: bool = False
    """Whether it needs a summariser. A summary takes less room than quotes do, so the tail is longer."""


_REGISTERED: list[tuple[Policy, Traits]] = [
    (Belief(), Traits()),
    (Summary(), Traits(tracks_the_work=False, summarises=True)),
    (Full(), Traits(leaves_out=False, tracks_the_work=False)),
]
POLICIES = {policy.name: policy for policy, _ in _REGISTERED}
_TRAITS = {policy.name: traits for policy, traits in _REGISTERED}


def traits(settings: Settings) -> Traits:
    """Return the traits of the policy in use. A user's own policy has those of `belief`."""
    return _TRAITS[settings.policy]
