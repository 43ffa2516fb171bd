import anthropic
import pytest

from hitl.embedded.fake_anthropic import FakeReply, messages_server

REQUEST = {
    "model": "claude-sonnet-5-6",
    "max_tokens": 100,
    "messages": [{"role": "user", "content": "Refund A-100"}],
}
BLOCKS = [
    {"type": "thinking", "thinking": "Look it up first.", "signature": "one"},
    {"type": "thinking", "thinking": "", "signature": "two"},
    {"type": "redacted_thinking", "data": "opaque"},
    {"type": "text", "text": "Voilà 🙂\n\ndata: not an event"},
    {"type": "tool_use", "id": "toolu_1", "name": "refund", "input": {"a": ["é🙂", 1.5, None]}},
    {"type": "tool_use", "id": "toolu_2", "name": "list_orders", "input": {}},
]


@pytest.fixture(params=["streamed", "plain"])
def ask(request):
    def ask(respond):
        with messages_server(respond) as url:
            client = anthropic.Anthropic(base_url=url, api_key="any", max_retries=0)
            if request.param == "plain":
                return client.messages.create(**REQUEST)
            with client.messages.stream(**REQUEST) as stream:
                return stream.get_final_message()

    return ask


def test_the_sdk_gets_exactly_the_scripted_blocks(ask):
    message = ask(lambda request: FakeReply(BLOCKS))
    assert [block.to_dict(mode="json") for block in message.content] == BLOCKS
    assert message.stop_reason == "tool_use"


def test_the_script_sees_the_request(ask):
    message = ask(
        lambda body: FakeReply([{"type": "text", "text": body["messages"][0]["content"]}])
    )
    assert (message.content[0].text, message.stop_reason) == ("Refund A-100", "end_turn")


def test_stop_details_and_usage_arrive(ask):
    details = {"type": "refusal", "explanation": "No."}
    usage = {"input_tokens": 7, "output_tokens": 3, "cache_read_input_tokens": 900}
    message = ask(lambda request: FakeReply([], "refusal", details, usage))
    assert message.stop_reason == "refusal"
    assert message.stop_details.to_dict() == details
    assert message.usage.to_dict() == usage
