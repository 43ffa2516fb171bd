from hitl import App
from hitl.cli.dev.inspection import _sample_message
from hitl.policy.words import Words


def test_an_address_typed_into_the_suggested_message_counts_as_the_users():
    @App().tool(risk_tier="high")
    def pay(to: str, cents: int) -> str:
        """Pay someone."""
        return "Paid"

    message = _sample_message([pay])

    assert message == 'pay to="VALUE" cents=VALUE'
    assert Words(message.replace("VALUE", "bob@example.com", 1)).has_word("bob@example.com")
