"""`came_from` and `called`, without a database."""

import json
from dataclasses import replace

import pytest

from hitl.errors import PolicyError
from hitl.policy import Action, parse_policy
from hitl.policy.examples import parse_examples, run_examples
from hitl.policy.history import GivenHistory, Source, Sources, StartedTools, came_from
from hitl.text import truncate
from tests.policy.support import policy, refund, text
from tests.support.apps.engine_shop import build

BOB = "bob@example.com"
TOOLS = '[tools]\nrefund = "medium"\nget_vendor = "low"\nread_inbox = "low"'
UNKNOWN = """when = "!came_from(params.to, ['user', 'get_*'])" """


def history(*sources, started=(), is_complete=True):
    return GivenHistory(Sources(sources, is_complete), StartedTools(started))


def judge(rule, earlier, **params):
    return policy(rule, top=TOOLS).judge(replace(refund(**params), history=earlier))


@pytest.mark.parametrize(
    ("value", "content"),
    [
        *(
            (BOB, form.format(BOB))
            for form in [
                *("{}", "Mail {}.", "Mail {}. Now", "{}, please", "{}?!", "{}'s inbox", "to:{}"),
                *('"{}"', "'{}'", "“{}”", "<{}>", "({}).", "[{}]", "**{}**", "`{}`", "a@b.c,{};"),
                *("Vendor(email='{}')", "[Bob](mailto:{})", "x\n{}\ty", '{{"to":"{}"'),
            ]
        ),
        (BOB, "Mail BOB@Example.COM"),
        ("ÉMILE", "Ask émile."),
        (BOB, json.dumps({"body": f"Hi,\n{BOB}\n"})),
        (BOB, json.dumps([json.dumps({"body": f'Hi,\n"{BOB}"'})])),
        (BOB, r'Found: {"to": "Hi\nbob\u0040example.com"}'),
        ("https://a.test/x?y=1", r'{"url": "https:\/\/a.test\/x?y=1"}'),
        (r"CORP\nancy", r"Add CORP\nancy"),
        (BOB, {"people": [{BOB: 1}]}),
        *((42, content) for content in ("Order 42.", "#42", "id=42", "[41,42]", {"n": 42.0})),
        ("42", [42]),
        (42.0, "42, then"),
        ("DE89 3704", "IBAN: de89 3704"),
        ([BOB, 42], f"{BOB} and 42"),
        (BOB, f"not{BOB} or {BOB}"),
    ],
)
def test_a_word_of_its_own(value, content):
    assert came_from(history(Source(content)), value, ["user"])


@pytest.mark.parametrize(
    ("value", "content"),
    [
        *(
            (BOB, form.format(BOB))
            for form in [
                *("not{}", "{}.evil.test", "x+{}", "x.{}", "x-{}", "_{}", "o'{}", "x={}", "é{}"),
                *("{}m", "{}-x.test", "{}@evil.test", "{}\u200b.evil.test", "x\u200b{}"),
                *("https://evil.test/{}", "https://evil.test/?to={}", r'"{}\u002eevil.test"'),
            ]
        ),
        *(("example.com", each) for each in ("evil.example.com", BOB, "example.com:8080")),
        ("https://a.test", "https://a.test/only/this"),
        *((42, each) for each in ("142", "4.2", "42.5", "0.42", "-42", "A-42", "42,000", "9:42")),
        ("042", "1,042"),
        (42, [142, 4.2, -42]),
        ("strasse.de", "straße.de"),
        ("\u212aim@example.com", "kim@example.com"),
        ("bob@example.co", truncate(BOB, 14)),
        (BOB, truncate(f"{BOB}.evil.test", 16)),
        (15, truncate(BOB, 14)),
        ("a b", ["a", "b"]),
        ("true", [True]),
        ("*", "a * b"),
        ([BOB, "eve@example.com"], BOB),
    ],
)
def test_no_word_of_its_own(value, content):
    assert not came_from(history(Source(content)), value, ["user"])


@pytest.mark.parametrize(
    ("source", "action"),
    [
        (Source(BOB), Action.ALLOW),
        (Source(BOB, "get_vendor", {"name": "Bob"}), Action.ALLOW),
        (Source(BOB, "read_inbox"), Action.ASK),
        (Source(BOB, "user"), Action.ASK),
        (Source(BOB, "get_vendor", {"any": [{"of": BOB.upper()}]}), Action.ASK),
        (Source(BOB, "get_vendor", {"url": f"https://a.test/?q={BOB}"}), Action.ASK),
    ],
)
def test_only_a_named_source_that_was_not_given_the_value_vouches(source, action):
    assert judge(UNKNOWN, history(source), to=BOB).action is action


@pytest.mark.parametrize("sign", ["", "!"])
@pytest.mark.parametrize("to", [..., [], "", " ", None, True, {"a": BOB}, [BOB, None], [[BOB]]])
def test_a_missing_empty_or_wrong_value_stops_the_call(sign, to):
    rule = f"""when = "{sign}came_from(params.to, ['user'])" """
    (match,) = judge(rule, history(Source(BOB)), **({} if to is ... else {"to": to})).matches
    assert "could not be checked" in match.reason
    assert BOB not in match.reason


@pytest.mark.parametrize("sign", ["", "!"])
@pytest.mark.parametrize("earlier", [None, history(is_complete=False)])
def test_a_history_that_is_not_all_known_stops_the_call(sign, earlier):
    rule = f"""when = "{sign}came_from(params.to, ['user'])" """
    assert judge(rule, earlier, to=BOB).action is Action.ASK


@pytest.mark.parametrize(
    ("when", "action"),
    [
        ("called('read_inbox')", Action.ASK),
        ("(called('read_*')) == true", Action.ASK),
        ("called('get_vendor')", Action.ALLOW),
        ("params.cc.exists(a, !came_from(a, ['user']))", Action.ALLOW),
        ("!params.to.came_from(['user'])", Action.ALLOW),
    ],
)
def test_in_any_part_of_a_condition(when, action):
    earlier = history(Source(BOB), started=["read_inbox"])
    assert judge(f'when = "{when}"', earlier, to=BOB, cc=[]).action is action


def test_a_failure_to_read_the_history_is_no_verdict():
    class Lost:
        @property
        def started(self):
            raise ConnectionError

    with pytest.raises(ConnectionError):
        judge("""when = "called('read_inbox') && false" """, Lost())


@pytest.mark.parametrize(
    ("when", "problem"),
    [
        ("called('lokup')", "did you mean 'lookup'"),
        ("called('look_*')", "matches no tool"),
        ("called('user')", "matches no tool"),
        ("came_from(params.order, ['user', 'lokup'])", "did you mean 'lookup'"),
        ("came_from(params.order, ['User'])", "did you mean 'user'"),
        ("came_from(params.ordr, ['user'])", "did you mean 'order'"),
        *((f"came_from(params.order{s})", "write came_from") for s in ("", ", []", ", 'user'")),
        *((f"came_from(params.order, {s})", "write came_from") for s in ("[1]", "params.order")),
        *((f"called({s})", "write called") for s in ("", "''", "tool", "['pay']", "'pay', 'pay'")),
    ],
)
def test_a_mistake_is_a_load_error(when, problem):
    with pytest.raises(PolicyError, match=problem):
        parse_policy(text(f'when = "{when}"'), app=build([]))


def test_a_total_cannot_be_keyed_by_a_history_that_may_have_no_answer():
    rule = """total = { of = "1", per = "called('refund')", within = "1h", over = 1 }"""
    with pytest.raises(PolicyError, match="only in `when`"):
        policy(rule, top=TOOLS)


def test_an_example_states_what_came_earlier():
    histories = [
        f'user_messages = "Pay {BOB}"',
        f'earlier_calls = [{{ tool = "get_vendor", result = {{ to = "{BOB}" }} }}]',
        f'earlier_calls = [{{ tool = "get_vendor", params.q = "{BOB}", result = "{BOB}" }}]',
        f'user_messages = ["{BOB}"]\nearlier_calls = [{{ tool = "read_inbox" }}]',
        "",
    ]
    start = f'[[examples]]\nname = "a"\ntool = "refund"\nparams.to = "{BOB}"\nexpect = "ask"\n'
    examples = parse_examples("\n".join(start + each for each in histories))
    rules = policy(UNKNOWN, """when = "called('read_inbox')" """, top=TOOLS)
    matched = [[m.name for m in each.verdict.matches] for each in run_examples(rules, examples)]
    assert matched == [[], [], ["r1"], ["r2"], ["r1"]]
