"""Makes sure that a budget is granted with the rule, unit and scope that its form described."""

from hitl.errors import Conflict
from hitl.schemas.resources import BudgetOffer
from hitl.text import digest_of


def scope_digest(offer: BudgetOffer) -> str:
    """Returns a hash of a budget offer's rule, unit and scope, to detect an outdated form."""
    return digest_of([offer.rule, offer.amount_name, offer.per])[:16]


def require_same_scope(offer: BudgetOffer, shown: str | None) -> None:
    if shown != scope_digest(offer):
        raise Conflict(
            "What this budget would cover has changed since you opened the form. "
            "Open it again, and check the terms."
        )
