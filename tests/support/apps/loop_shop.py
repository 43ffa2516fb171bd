"""The app that the loop's tests run."""

from dataclasses import dataclass, field
from typing import Any

from hitl import App

POLICY = """
[groups.support]
members = ["ana@example.com"]

[defaults]
reviewers = "support"
"""


@dataclass
class Shop:
    ran: list = field(default_factory=list)
    on_lookup: Any = lambda: {"cents": 8000}

    def app(self, **options):
        app = App()

        @app.tool(risk_tier="low")
        def lookup(order_id: str) -> Any:
            """Fetch an order."""
            self.ran.append(("lookup", order_id))
            return self.on_lookup()

        @app.tool(risk_tier="medium")
        def note(content: Any = None) -> str:
            """Keep a note."""
            self.ran.append(("note", content))
            return "Noted"

        @app.tool(risk_tier="high")
        def refund(order_id: str, amount: float) -> dict:
            """Refund part of an order."""
            self.ran.append(("refund", amount))
            return {"refunded": amount}

        @app.tool(risk_tier="high")
        def run_sql(statement: str, where: str = "") -> str:
            """Run a statement."""
            self.ran.append(("run_sql", statement))
            return "Done"

        usual = {"system": "You help customers.", "tools": [lookup, note, refund, run_sql]}
        app.agent("support", **usual | options)
        return app
