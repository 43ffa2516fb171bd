"""Enqueues the links that people ask for: to sign in, or to replace a used or expired one."""

from datetime import timedelta

from hitl.channels.email import outbox
from hitl.channels.email.outbox import Purpose
from hitl.channels.email.plan_mail import ReviewRecipients
from hitl.channels.email.review_kinds import kind_details
from hitl.channels.email.smtp import is_email_address
from hitl.engine import Engine
from hitl.errors import Conflict, Forbidden, InvalidInput
from hitl.identity import sessions
from hitl.identity.rate_limits import RateLimit, RateLimitExceeded
from hitl.identity.review_links import ReviewLink
from hitl.people import normalize_address
from hitl.schemas.enums import DEFAULT_TENANT
from hitl.store.transaction import Tx
from hitl.views import read_card

SIGN_IN_LINK_LIFETIME_TEXT = f"{sessions.LINK_LIFETIME // timedelta(minutes=1)} minutes"

_PERIOD = timedelta(minutes=5)
_PER_CLIENT = RateLimit("client", 20, _PERIOD, "Too many links were asked for from your network.")
# Using up this limit cannot lock a reviewer out: the links already sent outlast the period.
_PER_ADDRESS = RateLimit(
    "address", 3, _PERIOD, "Several links were just asked for with this address. Use the latest."
)
_PER_REVIEW = RateLimit("review", 3, _PERIOD, "Several links were just sent. Use the latest.")


def send_sign_in_link(engine: Engine, address: str, client: str | None, destination: str) -> None:
    """Mails a sign-in link, without revealing who is a member. `client` is an IP address."""
    address = normalize_address(address)
    if not is_email_address(address):
        raise InvalidInput("Enter one email address, like ana@example.com.")
    with engine.database.transaction() as tx:
        if client:
            _PER_CLIENT.consume(tx, client)
        _PER_ADDRESS.consume(tx, address)
        # Usually only the job checks membership, so that timing does not tell who is a member.
        if client or _consume_shared_limit(tx) or sessions.tenants_of(tx, engine.policies, address):
            outbox.add(tx, Purpose.SIGN_IN, [address], DEFAULT_TENANT, destination=destination)


def _consume_shared_limit(tx: Tx) -> bool:
    """Counts a request in the rate limit that clients of unknown IP share. False if it is over."""
    try:
        _PER_CLIENT.consume(tx, "unknown")
    except RateLimitExceeded:  # Raising this would let one client lock out all the others.
        return False
    return True


def send_fresh_link(engine: Engine, stale: ReviewLink) -> None:
    """Mails a new link to a stale link's own recipient, if they may still answer its review."""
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
            thread=kind_details(card).thread,
        )
