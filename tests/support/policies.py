"""Builds the text of a policy, and puts a policy in force."""

import json

from tests.support.people import ANA, BEN, CAT, FAY, GUS, MIA

GROUPS = {"support": [ANA, BEN, CAT], "finance": [FAY, GUS], "managers": [MIA]}

LARGE = 'when = "params.cents > 100"'
HUGE = 'when = "params.cents > 1000"\nreviewers = "finance"\nquorum = 2'
DENY = 'action = "deny"'


def policy(*rules, top="", defaults="", **groups):
    """Returns a policy with these rules, which are for `refund` and are named r1, r2 and so on.

    `top` and `defaults` are extra lines. `groups` replace the usual ones, and None leaves one out.
    """
    groups = {name: json.dumps(who) for name, who in (GROUPS | groups).items() if who}
    tables = [
        top,
        *(f"[groups.{name}]\nmembers = {who}" for name, who in groups.items()),
        f'[defaults]\nreviewers = "support"\n{defaults}',
        *(f'[[rules]]\nname = "r{n}"\ntool = "refund"\n{rule}' for n, rule in enumerate(rules, 1)),
    ]
    return "\n".join(tables)


def put_in_force(policies, text, *, tenant="default", valid=True):
    """Rewrites the tenant's file and reloads it. Pass `valid=False` for a broken policy."""
    path = policies.path
    (path / f"{tenant}.toml" if path.is_dir() else path).write_text(text)
    policies.refresh()
    assert bool(policies.problems()) != valid, policies.problems()
