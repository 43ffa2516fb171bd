from benchmarks.compare import conversation, ledger
from hitl import App, ToolContext

app = App()


@app.tool(risk_tier="low", idempotent=True)
def look_up(customer_id: str) -> list:
    """Fetch a customer's orders."""
    return conversation.orders_of(customer_id)


@app.tool(risk_tier="medium")
def refund(ctx: ToolContext, order_id: str, cents: int) -> dict:
    """Refund an order."""
    return ledger.refund(ctx.workflow_id)


app.agent("support", system="You work in customer support.", tools=[look_up, refund])
