"""Checks the OpenID Connect settings, and turns a provider's claims into a signed-in user."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from hitl.audit import SignIn
from hitl.errors import ConfigError, Forbidden
from hitl.identity.sessions import SignedInUser
from hitl.people import normalize_address
from hitl.settings import Settings, is_unencrypted

TIMEOUT_SECONDS = 5
CALLBACK_PATH = "/sign-in/oidc/callback"
UNKNOWN_TIME = datetime.fromtimestamp(0, UTC)
"""The sign-in time to use if the provider reports none. It is too old to count as recent."""
CLAIMS_REQUEST = json.dumps(
    {"id_token": {"auth_time": {"essential": True}, "amr": {"essential": True}}},
    separators=(",", ":"),
)
"""The `claims` parameter. Google sends these claims only on request; others may ignore it."""

_SETTINGS = ("HITL_OIDC_ISSUER", "HITL_OIDC_CLIENT_ID", "HITL_OIDC_CLIENT_SECRET")
_DISCOVERY = "/.well-known/openid-configuration"
# This matches Microsoft's multi-tenant endpoints, and its tenant for all personal accounts.
_SHARED_ISSUER = re.compile(
    r"(?i)/(common|organizations|consumers|9188040d-6c67-4c5b-b112-36a304b66dad)(/v2\.0)?/?"
)
# These are RFC 8176's methods, by factor: something the user knows, has, or is.
_FACTORS = (
    {"pwd", "pin", "kba"},
    {"otp", "sms", "tel", "hwk", "swk", "sc"},
    {"face", "fpt", "iris", "retina", "vbm"},
)
_MULTI_FACTOR_CLASSES = (
    "http://schemas.openid.net/pape/policies/2007/06/multi-factor",
    "http://schemas.openid.net/pape/policies/2007/06/multi-factor-physical",
    "https://refeds.org/profile/mfa",
    "urn:okta:loa:2fa:any",
)


def discovery_url(settings: Settings) -> str | None:
    """Returns the discovery document's URL, if any. Refuses incomplete or unsafe settings."""
    for name in _SETTINGS:
        settings.require_with(name, *_SETTINGS, "HITL_PUBLIC_URL", "HITL_SECRET_KEY")
    issuer = settings.hitl_oidc_issuer
    if issuer and issuer.rstrip("/").endswith(_DISCOVERY):
        raise ConfigError(f"HITL_OIDC_ISSUER is the issuer alone. Take {_DISCOVERY} off its end.")
    if issuer and is_unencrypted(issuer):
        raise ConfigError(
            "HITL_OIDC_ISSUER must start with https://. Over http://, anyone on the network could "
            "read the client secret and pose as the provider."
        )
    return issuer and issuer.rstrip("/") + _DISCOVERY


def issuer_problem(settings: Settings) -> str | None:
    """Returns an error message if other organisations share the issuer, or else None."""
    if not _SHARED_ISSUER.fullmatch(urlsplit(settings.hitl_oidc_issuer or "").path):
        return None
    return (
        "HITL_OIDC_ISSUER would let other organisations vouch for your reviewers. Set it to your "
        "own tenant's, like https://login.microsoftonline.com/TENANT_ID/v2.0."
    )


def has_verification_claim(claims: Mapping[str, Any]) -> bool:
    """Returns whether the claims say, either way, if the email address is verified."""
    return "email_verified" in claims or "xms_edov" in claims


def user_from_claims(claims: Mapping[str, Any], now: datetime) -> SignedInUser:
    """Returns the user whom the claims identify. Raises `Forbidden` for an unverified address."""
    email = claims.get("email")
    if not (isinstance(email, str) and email and _is_verified(claims)):
        remedy = (
            "Ask whoever runs Microsoft Entra ID to add the optional claims email and xms_edov "
            "to this application's ID token, and to verify your address's domain."
            if "tid" in claims
            else "Verify it there, or ask whoever runs it to send the claims email and "
            "email_verified."
        )
        raise Forbidden(
            f"Your provider did not vouch for your email address. {remedy}", code="unverified_email"
        )
    sign_in = SignIn(_auth_time(claims, now), by_provider=True, multi_factor=_used_mfa(claims))
    return SignedInUser(normalize_address(email), sign_in)


def _is_verified(claims: Mapping[str, Any]) -> bool:
    """Returns whether the address is verified, which Entra ID says only with `xms_edov`."""
    if (verified := claims.get("email_verified")) is not None:
        return verified is True or verified == "true"  # Amazon Cognito spells it as text.
    return (verified := claims.get("xms_edov")) is True or verified in ("true", "1")


def _auth_time(claims: Mapping[str, Any], now: datetime) -> datetime:
    """Returns when the user last authenticated, which may be long before the token was issued."""
    seconds = claims.get("auth_time")
    if not (isinstance(seconds, int | float) and seconds > 0):
        return UNKNOWN_TIME
    return datetime.fromtimestamp(min(seconds, now.timestamp()), UTC)


def _used_mfa(claims: Mapping[str, Any]) -> bool:
    listed = claims.get("amr")
    methods = set(map(str, listed)) if isinstance(listed, list) else set()
    factors = sum(not methods.isdisjoint(kind) for kind in _FACTORS)
    return "mfa" in methods or factors > 1 or claims.get("acr") in _MULTI_FACTOR_CLASSES
