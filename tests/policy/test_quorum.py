from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hitl.policy import (
    Requirement,
    eligible_voters,
    requirements_cover,
    unreachable_requirements,
    votes_needed,
)

ROSTER = {
    "support": frozenset({"ana", "ben", "cat"}),
    "finance": frozenset({"cat", "fay"}),
    "managers": frozenset({"mia"}),
}
STAND_IN = {"escalate_to": "managers", "escalation_decides": True}


def need(group, quorum=1, **terms):
    return Requirement(group=group, quorum=quorum, **terms)


@pytest.mark.parametrize(
    ("requirements", "approvers", "missing"),
    [
        ([need("support", 2)], ["ben", "Ben"], 1),
        ([need("support", 2)], ["ben", "ana"], 1),
        ([need("support", 2)], ["ben", "fay"], 1),
        ([need("support", 2)], ["ben", "cat"], 0),
        ([need("support"), need("support", 2)], [], 2),
        ([need("support"), need("managers")], [], 2),
        ([need("support"), need("finance")], [], 1),
        ([need("support"), need("finance")], ["cat"], 0),
        ([need("support", 2), need("finance", 2)], ["cat"], 2),
        ([need("support", 3)], ["ben", "cat"], 1),
        ([need("gone", 2)], ["ben"], 2),
    ],
)
def test_a_member_counts_once_in_each_group_and_the_requester_never(
    requirements, approvers, missing
):
    assert votes_needed(requirements, ROSTER, approvers, requester="Ana", escalated=True) == missing


@pytest.mark.parametrize("escalated", [False, True])
@pytest.mark.parametrize("decides", [False, True])
def test_the_escalation_group_counts_only_after_escalation_and_if_it_decides(escalated, decides):
    wanted = [need("finance", escalate_to="managers", escalation_decides=decides)]
    state = {"requester": "cat", "escalated": escalated}
    counts = escalated and decides
    assert eligible_voters(wanted, ROSTER, **state) == ({"fay", "mia"} if counts else {"fay"})
    assert votes_needed(wanted, ROSTER, ["mia"], **state) == (0 if counts else 1)


def test_a_quorum_that_needs_the_requester_is_unreachable_unless_escalation_can_meet_it():
    wanted = [need("finance", 2), need("finance", 2, **STAND_IN), need("gone"), need("support", 3)]
    assert unreachable_requirements(wanted, ROSTER, requester="fay", escalates=True) == (
        wanted[0],
        wanted[2],
    )
    assert unreachable_requirements(wanted, ROSTER, requester="fay", escalates=False) == tuple(
        wanted[:3]
    )


@pytest.mark.parametrize(
    ("stricter", "looser"),
    [
        ([need("a", 2)], [need("a")]),
        ([need("a", require_reason=True)], [need("a")]),
        ([need("a", require_mfa=True)], [need("a")]),
        ([need("a", sign_in_within=timedelta(hours=1))], [need("a")]),
        ([need("a", sign_in_within=timedelta(hours=1))], [need("a", sign_in_within=timedelta(1))]),
        ([need("a"), need("b")], [need("b")]),
        ([need("a", escalate_to="managers")], [need("a", **STAND_IN)]),
        ([need("a")], []),
    ],
)
def test_stricter_requirements_cover_looser_ones_and_not_the_reverse(stricter, looser):
    assert requirements_cover(iter(stricter), iter(looser))
    assert not requirements_cover(looser, stricter)


def test_one_group_does_not_cover_another():
    assert not requirements_cover([need("a", 2)], [need("b")])


def test_a_key_that_the_comparison_does_not_know_must_be_unchanged():
    class WithNewKey(Requirement, frozen=True):
        require_passkey: bool = False

    off, on = WithNewKey(group="a"), WithNewKey(group="a", require_passkey=True)
    assert requirements_cover([on], [on])
    assert not requirements_cover([off], [on])
    assert not requirements_cover([on], [off])
    assert not requirements_cover([need("a")], [on])


people = st.sampled_from("abcde")
groups = st.sampled_from("xyz")
requirements = st.lists(
    st.builds(
        Requirement,
        group=groups,
        quorum=st.integers(1, 3),
        escalate_to=groups,
        escalation_decides=st.booleans(),
    ),
    max_size=3,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(requirements, st.dictionaries(groups, st.frozensets(people)), st.sets(people), st.booleans())
def test_no_vote_is_needed_exactly_when_every_requirement_is_met(wanted, roster, voted, escalated):
    def met(each):
        deciding = [each.group, *[each.escalate_to] * (escalated and each.escalation_decides)]
        counted = [p for p in voted if p != "a" and any(p in roster.get(g, ()) for g in deciding)]
        return len(counted) >= each.quorum

    missing = votes_needed(wanted, roster, voted, requester="a", escalated=escalated)
    assert (missing == 0) == all(map(met, wanted))
