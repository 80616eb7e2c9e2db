"""What stands in for the folded messages. To add a policy, write its class and list it here."""

from __future__ import annotations

from clearhead.policies.belief import Belief
from clearhead.policies.fold import Policy
from clearhead.policies.full import Full
from clearhead.policies.summary import Summary

POLICIES: dict[str, Policy] = {policy.name: policy for policy in (Belief(), Summary(), Full())}
