"""Send everything, or refuse."""

from __future__ import annotations

from clearhead.errors import BudgetError
from clearhead.policies.fold import Fold


class Full:
    name = "full"
    advice = "The policy full leaves nothing out: raise the budget, or choose another policy."

    def fold(self, fold: Fold) -> str | None:
        raise BudgetError(self.advice)
