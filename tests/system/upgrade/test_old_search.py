from tests.support.people import ANA
from tests.system.upgrade.support import read


def test_rows_of_the_first_release_are_searched_like_new_ones(system):
    (approval_id,) = read(system, "by-card")["pending_approvals"]
    approval, ana = system.approval(approval_id), system.person(ANA)
    (rule,) = approval.rules

    for words in (rule.name, rule.reason, approval.params["order_id"], approval.call_id):
        assert approval_id in ana.listed(who="all", q=words), words
    (masked,) = read(system, "sensitive")["pending_approvals"]
    assert masked in ana.listed(who="all", q="charge sensitive")
    for words in (approval.call_id[5:15], "sensitiv", system.approval_row(masked).params["card"]):
        assert ana.listed(who="all", q=words) == [], words
