import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs

import pytest
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError
from slack_sdk.signature import SignatureVerifier
from slack_sdk.webhook import WebhookClient

from tests.support.fakes.slack import FakeSlack

CHANNEL = "C0SUPPORT"


def plain(text):
    return {"type": "plain_text", "text": text}


def section(text="Refund $80", **more):
    return {"type": "section", "text": plain(text), **more}


def button(label="Approve", **more):
    return {"type": "button", "text": plain(label), "action_id": "go", "value": "ap_1", **more}


def actions(*elements):
    return {"type": "actions", "elements": list(elements)}


REASON = {
    "type": "input",
    "block_id": "reason",
    "label": plain("Why?"),
    "element": {"type": "plain_text_input", "action_id": "text"},
}
MODAL = {"type": "modal", "title": plain("Reject"), "submit": plain("Send"), "blocks": [REASON]}


@pytest.fixture
def slack():
    with FakeSlack() as fake:
        fake.add_channel(CHANNEL)
        yield fake


@pytest.fixture
def ana(slack):
    return slack.add_user("ana@example.com")


@pytest.fixture
def card(slack):
    post(slack, blocks=[section(), REASON, actions(button())])
    return slack.messages(CHANNEL)[0]


def post(slack, **params):
    return slack.client().chat_postMessage(**{"channel": CHANNEL, "text": "Hello"} | params)


def error_of(function, *args, **params):
    with pytest.raises(SlackApiError) as caught:
        function(*args, **params)
    return caught.value.response["error"]


def received(slack, request):
    body, headers = request
    assert SignatureVerifier(slack.signing_secret).is_valid_request(body, headers)
    return json.loads(parse_qs(body.decode())["payload"][0])


def test_messages_are_posted_threaded_updated_and_deleted(slack, card, ana):
    client = slack.client()
    metadata = {"event_type": "reminder", "event_payload": {"id": "ap_1"}}
    reminder = post(slack, thread_ts=card.ts, metadata=metadata)
    assert [reply.metadata for reply in slack.thread(card)] == [metadata]
    client.chat_update(channel=CHANNEL, ts=card.ts, text="Done", blocks=[section("Approved")])
    assert (card.shown, card.buttons, list(card.earlier[0].buttons)) == (
        "Approved",
        {},
        ["Approve"],
    )
    client.chat_postEphemeral(channel=CHANNEL, user=ana.id, text="Psst")
    assert [(note.only_for, note.shown) for note in slack.ephemerals] == [(ana.id, "Psst")]
    client.chat_delete(channel=CHANNEL, ts=reminder["ts"])
    assert slack.messages(CHANNEL) == [card]
    assert error_of(client.chat_delete, channel=CHANNEL, ts=reminder["ts"]) == "message_not_found"


def test_it_posts_only_where_the_bot_is(slack):
    assert error_of(post, slack, channel="C0NONE") == "channel_not_found"
    assert error_of(post, slack, channel=slack.add_channel("C1", member=False)) == "not_in_channel"
    assert error_of(post, slack, channel=slack.add_channel("C2", archived=True)) == "is_archived"


@pytest.mark.parametrize(
    ("limit", "blocks"),
    [
        (50, lambda n: [section()] * n),
        (3000, lambda n: [section("x" * n)]),
        (10, lambda n: [section(fields=[plain("x")] * n)]),
        (2000, lambda n: [section(fields=[plain("x" * n)])]),
        (255, lambda n: [section(block_id="x" * n)]),
        (150, lambda n: [{"type": "header", "text": plain("x" * n)}]),
        (10, lambda n: [{"type": "context", "elements": [plain("x")] * n}]),
        (75, lambda n: [actions(button("x" * n))]),
        (2000, lambda n: [actions(button(value="x" * n))]),
        (255, lambda n: [actions(button(action_id="x" * n))]),
        (25, lambda n: [actions(*(button(action_id=str(i)) for i in range(n)))]),
        (3000, lambda n: [REASON | {"element": {"type": "plain_text_input", "max_length": n}}]),
    ],
)
def test_a_message_may_reach_each_limit_but_not_pass_it(slack, limit, blocks):
    post(slack, blocks=blocks(limit))
    assert error_of(post, slack, blocks=blocks(limit + 1)) == "invalid_blocks"


@pytest.mark.parametrize(
    "blocks",
    [
        [section("")],
        [{"type": "section"}],
        [{"type": "carousel"}],
        [section(colour="red")],
        [actions()],
        [actions(button(style=None))],
        [actions(button(), button("Reject"))],
        [section(block_id="same"), section(block_id="same")],
        [{"type": "header", "text": {"type": "mrkdwn", "text": "x"}}],
        [{"type": "section", "text": plain("x") | {"verbatim": True}}],
    ],
)
def test_malformed_blocks_are_refused(slack, blocks):
    assert error_of(post, slack, blocks=blocks) == "invalid_blocks"
    assert (slack.messages(CHANNEL), len(slack.refused)) == ([], 1)


@pytest.mark.parametrize(
    ("limit", "changes"),
    [
        (24, lambda n: {"title": plain("x" * n)}),
        (24, lambda n: {"submit": plain("x" * n)}),
        (24, lambda n: {"close": plain("x" * n)}),
        (100, lambda n: {"blocks": [section()] * n}),
        (255, lambda n: {"callback_id": "x" * n}),
        (3000, lambda n: {"private_metadata": "x" * n}),
    ],
)
def test_a_dialog_may_reach_each_limit_but_not_pass_it(slack, card, ana, limit, changes):
    def open_view(size):
        trigger_id = slack.click_payload(card, "Approve", ana)["trigger_id"]
        slack.client().views_open(trigger_id=trigger_id, view=MODAL | changes(size))

    open_view(limit)
    assert error_of(open_view, limit + 1) == "invalid_arguments"


def test_a_click_is_signed_and_made_from_what_was_posted(slack, card):
    outsider = slack.add_user("eve@example.org", team_id="T0OTHER")
    click = received(slack, slack.click(card, "Approve", outsider, "Fine & dandy"))
    assert (click["team"]["id"], click["user"]["team_id"]) == (slack.team_id, "T0OTHER")
    assert (click["actions"][0]["value"], click["container"]["message_ts"]) == ("ap_1", card.ts)
    assert click["state"]["values"]["reason"]["text"]["value"] == "Fine & dandy"
    with pytest.raises(AssertionError, match="No 'Edit' button"):
        slack.click(card, "Edit", outsider)


def test_a_trigger_opens_one_dialog_within_three_seconds(slack, card, ana):
    open_view = slack.client().views_open
    fresh, stale = (slack.click_payload(card, "Approve", ana)["trigger_id"] for _ in range(2))
    slack.clicks[stale].made_at -= 3
    open_view(trigger_id=fresh, view=MODAL | {"private_metadata": "ap_1"})
    assert error_of(open_view, trigger_id=fresh, view=MODAL) == "exchanged_trigger_id"
    assert error_of(open_view, trigger_id=stale, view=MODAL) == "expired_trigger_id"

    (view,) = slack.views
    submission = received(slack, slack.submit(view, {"Why?": "Too much"}))
    assert (submission["user"]["id"], submission["view"]["private_metadata"]) == (ana.id, "ap_1")
    assert submission["view"]["state"]["values"]["reason"]["text"]["value"] == "Too much"
    with pytest.raises(AssertionError, match="would not submit"):
        slack.submit(view)


def test_a_response_url_works_five_times_and_replaces_the_card_unless_told_not_to(slack, card, ana):
    hook = WebhookClient(slack.click_payload(card, "Approve", ana)["response_url"])
    hook.send(text="Oops")
    statuses = [hook.send(text="Psst", replace_original=False).status_code for _ in range(5)]
    assert (card.shown, statuses) == ("Oops", [200, 200, 200, 200, 404])
    assert [note.only_for for note in slack.ephemerals] == [ana.id] * 4


def test_users_are_found_by_id_and_by_email(slack, ana):
    client = slack.client()
    gone = slack.add_user("gone@example.com", deleted=True)
    assert client.users_lookupByEmail(email="Ana@example.com")["user"]["id"] == ana.id
    assert error_of(client.users_lookupByEmail, email=gone.email) == "users_not_found"
    assert client.users_info(user=ana.id)["user"]["profile"]["email"] == ana.email
    assert client.users_info(user=gone.id)["user"]["deleted"]
    assert "email" not in client.users_info(user=slack.bot_user.id)["user"]["profile"]


def test_scopes_and_the_token_are_enforced(slack, ana):
    client = slack.client()
    assert error_of(client.conversations_info, channel=CHANNEL) == "missing_scope"
    slack.scopes = ["users:read", "channels:read"]
    assert client.auth_test().headers["x-oauth-scopes"] == "users:read,channels:read"
    assert client.conversations_info(channel=CHANNEL)["channel"]["is_member"]
    assert "email" not in client.users_info(user=ana.id)["user"]["profile"]
    assert error_of(post, slack) == "missing_scope"
    assert error_of(WebClient("xoxb-wrong", base_url=slack.api_url).auth_test) == "invalid_auth"
    slack.token_revoked = True
    assert error_of(client.auth_test) == "token_revoked"


def test_faults_come_in_order_and_only_a_dropped_reply_posts(slack):
    slack.fail("chat.postMessage", 429, retry_after=7)
    slack.fail("chat.postMessage")
    slack.drop_reply("chat.postMessage")
    with pytest.raises(SlackApiError) as limited:
        post(slack)
    assert limited.value.response.headers["Retry-After"] == "7"
    assert error_of(post, slack) == "internal_error"
    with pytest.raises(ConnectionError):
        post(slack, text="Arrived")
    assert [message.text for message in slack.messages(CHANNEL)] == ["Arrived"]


def test_a_held_call_takes_effect_on_release(slack):
    hold = slack.hold("chat.postMessage")
    with ThreadPoolExecutor() as pool:
        pool.submit(post, slack, text="first")
        hold.wait_for_request()
        post(slack, text="second")
        hold.release()
    assert [message.text for message in slack.messages(CHANNEL)] == ["second", "first"]


def test_each_channel_can_be_held_to_one_post_a_second(slack):
    slack.one_post_a_second = True
    post(slack)
    assert error_of(post, slack) == "ratelimited"
    assert post(slack, channel=slack.add_channel("C0OTHER"))["ok"]
