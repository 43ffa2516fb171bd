"""What the model says, and what the policy makes of it.

A workflow looks up orders, asks for a refund in its last turn but one, and then says that it is
done. Its first line tells the model how many turns to take before that, and how much to refund.
"""

from enum import IntEnum

from benchmarks.compare.conversation import TURNS, conversation
from tests.support.fakes.anthropic import reply

REVIEWER = "ana@example.com"
BYSTANDER = "ben@example.com"
"""A reviewer for whom nothing waits."""
ADMIN = "ola@example.com"
CHANNEL = "C0SUPPORT"

_LOOK_UPS = TURNS - 1  # In each of the conversations that a long one is made of.
_SEEDS = 500  # They are cached.


class Fate(IntEnum):
    """What is to become of a refund. The policy tells by its cents."""

    APPROVED = 8000
    CLICKED = 8001
    REJECTED = 8002
    EXPIRED = 8003


POLICY = f"""
admins = ["{ADMIN}"]

[defaults]
reviewers = "api"
remind_after = "3h"
escalate_after = "3h"

[groups.api]
members = ["{REVIEWER}"]

[groups.slack]
members = ["{REVIEWER}"]
slack_channel = "{CHANNEL}"

[groups.elsewhere]
members = ["{BYSTANDER}"]

[[rules]]
name = "by-api"
tool = "refund"
when = "params.cents in [{Fate.APPROVED}, {Fate.REJECTED}]"

[[rules]]
name = "in-slack"
tool = "refund"
when = "params.cents == {Fate.CLICKED}"
reviewers = "slack"

[[rules]]
name = "brief"
tool = "refund"
when = "params.cents == {Fate.EXPIRED}"
remind_after = "2s"
escalate_after = "4s"
expire_after = "6s"
"""


def opening(serial, turns, fate):
    seed = serial % _SEEDS
    return f"{seed} {turns} {fate}\n{conversation(seed)[0]['content'][0]['text']}"


def answer(request):
    messages = request["messages"]
    seed, turns, cents = map(int, messages[0]["content"][0]["text"].partition("\n")[0].split())
    taken = len(messages) // 2
    if taken >= turns:
        return reply("Done.")
    if taken == turns - 1:
        words, call = conversation(seed)[-1]["content"]
        return reply(words, call | {"input": call["input"] | {"cents": cents}})
    part, turn = divmod(taken, _LOOK_UPS)
    return reply(*conversation(seed + part * _SEEDS)[1 + 2 * turn]["content"])
