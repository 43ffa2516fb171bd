import pytest

from hitl.errors import PolicyError
from hitl.policy.examples import load_examples, parse_examples, run_examples
from hitl.schemas.enums import RiskTier
from tests.policy.support import policy

HEAD = '[[examples]]\nname = "one"\ntool = "refund"\n'
RULES = (
    'when = "params.cents > 100"\nreason = "Large"',
    'total = { of = "params.cents", within = "1h", over = 500 }\nquorum = 2',
)


def failure(lines, cents=1):
    examples = parse_examples(f"{HEAD}params.cents = {cents}\n{lines}")
    return run_examples(policy(*RULES), examples, {"refund": RiskTier.MEDIUM})[0].failure


def test_an_example_passes_when_everything_it_states_holds():
    lines = 'expect = "ASK"\nearlier.r2 = 400\nrules = ["r2", "r1"]\nreviewers.support = 2'
    assert failure(lines, cents=101) is None


def test_a_failure_says_which_rules_matched_or_were_tried():
    assert failure('expect = "allow"', cents=101) == "expected allow, got ask\nmatched r1: Large"
    assert failure('expect = "deny"') == (
        "expected deny, got allow\nno enforced rule matched (tried r1, r2), and the tier is medium"
    )


@pytest.mark.parametrize(
    ("line", "difference"),
    [
        ('rules = "r2"', "expected rules ['r2'], got ['r1']"),
        ('shadowed = ["r1"]', "expected shadowed ['r1'], got []"),
        ("reviewers.finance = 1", "expected reviewers {'finance': 1}, got {'support': 1}"),
        ("earlier.r22 = 1", "'r22' is no total rule of refund; did you mean 'r2'?"),
    ],
)
def test_the_right_action_for_the_wrong_cause_fails(line, difference):
    assert difference in failure(f'expect = "ask"\n{line}', cents=101)


def test_a_tool_of_no_known_tier_is_high():
    (outcome,) = run_examples(policy(), parse_examples(HEAD + 'expect = "allow"'))
    assert "matched high-risk" in outcome.failure


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "examples: is required"),
        (
            HEAD + 'expected = "ask"',
            "examples['one'].expected: unknown key; did you mean 'expect'?",
        ),
        (
            HEAD + 'expect = "ask"\nparams.on = [2027-01-01]',
            "params: put dates and times in quotes",
        ),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, source, message):
    path = tmp_path / "examples.toml"
    path.write_text(source)
    with pytest.raises(PolicyError, match=r"examples\.toml") as raised:
        load_examples(path)
    assert message in str(raised.value)
