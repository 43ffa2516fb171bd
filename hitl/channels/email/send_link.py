"""The mail that people ask for themselves."""

from datetime import timedelta

from hitl.channels.cards import read_card
from hitl.channels.email import outbox
from hitl.channels.email.outbox import Purpose
from hitl.channels.email.plan_mail import ReviewRecipients, thread_id
from hitl.channels.email.smtp import is_email_address
from hitl.engine import Engine
from hitl.errors import Conflict, Forbidden, InvalidInput
from hitl.identity import sessions
from hitl.identity.rate_limits import RateLimit, RateLimitExceeded
from hitl.identity.review_links import ReviewLink
from hitl.people import normalize_address
from hitl.schemas.enums import DEFAULT_TENANT
from hitl.store.transaction import Tx

SIGN_IN_LINK_LIFETIME_TEXT = f"{sessions.LINK_LIFETIME // timedelta(minutes=1)} minutes"

_PERIOD = timedelta(minutes=5)
_PER_CLIENT = RateLimit("client", 20, _PERIOD, "Too many links were asked for from your network.")
# A link outlasts the period, so whoever uses up a reviewer's allowance has sent them a live one.
_PER_ADDRESS = RateLimit(
    "address", 3, _PERIOD, "Several links were just asked for with this address. Use the latest."
)
_PER_REVIEW = RateLimit("review", 3, _PERIOD, "Several links were just sent. Use the latest.")


def send_sign_in_link(engine: Engine, address: str, client: str | None, destination: str) -> None:
    """Gives the same answer for any address. `client` is None if its address is not known."""
    address = normalize_address(address)
    if not is_email_address(address):
        raise InvalidInput("Enter one email address, like ana@example.com.")
    with engine.database.transaction() as tx:
        if client:
            _PER_CLIENT.consume(tx, client)
        _PER_ADDRESS.consume(tx, address)
        # Usually only the job checks membership, so that timing does not tell who is a member.
        if (
            client
            or _take_shared_allowance(tx)
            or sessions.tenants_of(tx, engine.policies, address)
        ):
            outbox.add(tx, Purpose.SIGN_IN, [address], DEFAULT_TENANT, destination=destination)


def _take_shared_allowance(tx: Tx) -> bool:
    """Unknown clients share one. It does not raise, since that would lock all of them out."""
    try:
        _PER_CLIENT.consume(tx, "unknown")
    except RateLimitExceeded:
        return False
    return True


def send_fresh_link(engine: Engine, stale: ReviewLink) -> None:
    """Only ever to the link's own address. Raises `Conflict`, `Forbidden` or `RateLimited`."""
    with engine.database.snapshot() as tx:
        card = read_card(tx, engine, stale.review_id)
        may_answer = stale.email in ReviewRecipients.of(tx, engine, card).may_answer
    if not card.is_open:
        raise Conflict("This request is closed, so there is nothing left to decide.")
    if not may_answer:
        raise Forbidden("You have answered this already, or are no longer one of its reviewers.")
    with engine.database.transaction() as tx:
        _PER_REVIEW.consume(tx, stale.review_id, stale.email)
        outbox.add(
            tx,
            Purpose.FRESH_LINK,
            [stale.email],
            stale.tenant,
            review_id=stale.review_id,
            thread=thread_id(card),
        )
