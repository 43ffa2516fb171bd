"""What each workflow will ask for and what its reviewers will say, all fixed by the seed."""

import random
from dataclasses import dataclass

REVIEWERS = ("ana@example.com", "ben@example.com")

# Slack takes one post a second in a channel, so its share of the orders is spread over several.
CHANNELS = {f"slack{n}": f"C0DESK{n}" for n in range(8)}
_SLACK_SHARE = 0.1
_BULK_SHARE = 0.25
_NEEDS_TWO_OVER = 50_000
BUDGET = {"calls": 4, "total": 90_000, "each": 45_000, "within": "1h"}
"""What reviewers grant with most of the orders of the desk `bulk`. Each limit is often reached."""


@dataclass(frozen=True)
class Order:
    """One action that must happen at most once, whatever calls and attempts it takes."""

    name: str
    tool: str
    desk: str
    """Who reviews it: `api`, `bulk` (a budget may cover it), `nobody` (it expires), `free` (no
    review) or a key of `CHANNELS`."""
    cents: int
    verdict: str | None

    @property
    def params(self):
        return {"order": self.name, "cents": self.cents, "desk": self.desk}

    @property
    def final_cents(self):
        return self.cents // 2 if self.verdict == "EDITED" else self.cents

    @property
    def quorum(self):
        return 0 if self.desk == "free" else 2 if self.cents > _NEEDS_TWO_OVER else 1

    @property
    def grants_budget(self):
        return self.desk == "bulk" and self.cents % 7 != 0

    @property
    def revokes_budget(self):
        """Whether a reviewer revokes the tool's latest budget just as this order is made."""
        return self.desk == "bulk" and self.cents % 5 == 0

    @property
    def is_wanted(self):
        return self.desk == "free" or self.verdict in ("APPROVED", "EDITED")


def plan(workflows, seed):
    """Each workflow's id, and its orders, one for each turn."""
    dice = random.Random(seed)
    return {
        f"w{n}": [_order(dice, f"w{n}-{turn}") for turn in range(2 if dice.random() < 0.05 else 1)]
        for n in range(workflows)
    }


def _order(dice, name):
    tool = dice.choices(["pay", "refund", "credit"], [6, 2, 2])[0]
    cents = dice.randrange(100, _NEEDS_TWO_OVER)
    if (draw := dice.random()) > 1 - _BULK_SHARE:
        return Order(name, tool, "bulk", cents, "APPROVED")
    if draw < _SLACK_SHARE:
        desk, verdict = dice.choice(list(CHANNELS)), "APPROVED"
    else:
        desk, verdict = dice.choices(
            [
                *(("api", "APPROVED"), ("api", "REJECTED"), ("api", "EDITED")),
                *(("nobody", None), ("free", None)),
            ],
            [72, 10, 6, 4, 8],
        )[0]
    if verdict == "APPROVED" and dice.random() < 0.1:
        cents += _NEEDS_TWO_OVER
    return Order(name, tool, desk, cents, verdict)


def policy():
    members = f"members = {list(REVIEWERS)}"
    parts = [f"[groups.api]\n{members}", "[defaults]\nreviewers = 'api'"]
    parts += [
        f"[groups.{desk}]\n{members}\nslack_channel = '{id}'" for desk, id in CHANNELS.items()
    ]
    for desk in ("api", *CHANNELS):
        parts.append(_rule(desk, f'params.desk == "{desk}"', f"reviewers = '{desk}'"))
        large = f'params.desk == "{desk}" && params.cents > {_NEEDS_TWO_OVER}'
        parts.append(_rule(f"{desk}-large", large, f"reviewers = '{desk}'\nquorum = 2"))
    limits = "of = 'params.cents', per = 'agent', calls = 10, total = 500000, within = '1h'"
    parts.append(_rule("bulk", 'params.desk == "bulk"', f"budget = {{ {limits} }}"))
    parts.append(_rule("nobody", 'params.desk == "nobody"', "expire_after = '2s'"))
    return "\n\n".join(parts)


def _rule(name, when, terms):
    return f"[[rules]]\nname = '{name}'\ntool = '*'\nwhen = '{when}'\nreason = 'Chaos'\n{terms}"
