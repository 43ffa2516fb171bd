import json

import pytest

from hitl.policy import parse_policy
from hitl.policy.diff import diff_snapshots, policy_snapshot

POLICY = """
mode = "enforce"
webhook = "https://me:hunter2@example.com/all"
[tools]
wipe = "critical"
[groups.support]
members = ["ana@example.com", "ben@example.com"]
[groups.finance]
members = ["fay@example.com"]
[defaults]
reviewers = "support"
quorum = 2
[[rules]]
name = "large"
tool = ["refund", "pay"]
when = "params.cents > 100"
total = { of = "params.cents", within = "24h", over = 500 }
[[rules]]
name = "never"
tool = "wipe"
action = "deny"
"""
LARGE = 'name = "large"'


def differences(old, new):
    before, after = (policy_snapshot(parse_policy(text)) for text in (old, new))
    return diff_snapshots(json.loads(json.dumps(before)), after)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"enforce"', '"shadow"', "Changes mode from enforce to shadow."),
        ('"fay@', '"eve@x.com", "fay@', "Adds eve@x.com to members in group `finance`."),
        ("mode", 'admins = ["eve@x.com"]\nmode', "Adds eve@x.com to admins."),
        ("quorum = 2", "", "Changes defaults.quorum from 2 to 1."),
        (LARGE, f"{LARGE}\nquorum = 1", "Changes quorum in rule `large` from 2 to 1."),
        (
            LARGE,
            f'{LARGE}\nmode = "shadow"',
            "Changes mode in rule `large` from enforce to shadow.",
        ),
        ("quorum", 'start_within = "9d"\nquorum', "Changes defaults.start_within from 24h to 9d."),
        ('"critical"', '"low"', "Changes the tier of `wipe` from critical to low."),
        ("wipe =", 'pay = "low"\nwipe =', "Sets the tier of `pay` to low."),
        (', "pay"', "", "Drops pay from tool in rule `large`."),
        ("over = 500", "over = 1000", "Changes total.over in rule `large` from 500 to 1000."),
        ('"24h"', '"1h"', "Changes total.within in rule `large` from 24h to 1h."),
        ('"deny"', '"ask"', "Changes action in rule `never` from deny to ask."),
        (POLICY[POLICY.rindex("[[") :], "", "Drops rule `never`: tool = wipe; action = deny."),
    ],
)
def test_a_looser_version_says_so_and_the_way_back_does_not(old, new, said):
    looser = POLICY.replace(old, new, 1)
    there, back = differences(POLICY, looser), differences(looser, POLICY)
    assert (there.loosened, there.other) == ([said], [])
    assert len(back.loosened + back.other) == 1
    assert back.other or "Drops the tier" in back.loosened[0]


def test_a_change_whose_direction_is_unknown_counts_as_looser():
    assert differences(POLICY, POLICY.replace("> 100", "> 900")).loosened == [
        "Changes when in rule `large` from `params.cents > 100` to `params.cents > 900`."
    ]


def test_a_key_from_a_later_version_is_reported():
    old = policy_snapshot(parse_policy(POLICY))
    new = json.loads(json.dumps(old)) | {"directory": {"sync": True}}
    new["rules"]["large"]["budget"] = {"calls": 50}
    assert diff_snapshots(old, new).loosened == [
        "Sets budget.calls in rule `large` to 50.",
        "Sets directory.sync to true.",
    ]


def test_an_address_is_neither_stored_nor_shown_but_its_change_is():
    moved = POLICY.replace("hunter2", "hunter3")
    assert differences(POLICY, moved).loosened == ["Changes webhook to another address."]
    feed = POLICY.replace("[defaults]", 'on_call = "webcal://example.com/hunter4"\n[defaults]')
    assert differences(POLICY, feed).loosened == [
        "Sets on_call in group `finance` to an address that is not shown."
    ]
    assert "hunter" not in json.dumps(policy_snapshot(parse_policy(feed)))
