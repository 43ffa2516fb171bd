"""The app of the stepped system: a bank that fails on request, and records what really happened."""

from collections import deque
from enum import Enum, auto

from hitl import App, NotExecuted, ToolContext
from tests.support.people import ANA, BEN, FAY, GUS, MIA

SMALL, LARGE, HUGE = 100, 8_000, 80_000
"""Asks nobody; asks one of support; asks one of support and two of finance."""
TIMEOUT = 20

POLICY = f"""
[groups.support]
members = ["{ANA}", "{BEN}"]

[groups.finance]
members = ["{FAY}", "{GUS}"]

[groups.managers]
members = ["{MIA}"]

[defaults]
reviewers = "support"
escalate_to = "managers"

[[rules]]
name = "large"
tool = ["pay", "wire", "transfer"]
when = "params.cents > 5000"

[[rules]]
name = "huge"
tool = ["pay", "wire", "transfer"]
when = "params.cents > 50000"
reviewers = "finance"
quorum = 2
"""


def rule(tool, settings):
    """Returns a rule to append to a policy."""
    return f'\n[[rules]]\nname = "added"\ntool = "{tool}"\n{settings}\n'


class Mood(Enum):
    WORKS = auto()
    REFUSES = auto()
    RAISES_BEFORE = auto()
    RAISES_AFTER = auto()


class Hook(Enum):
    KNOWS = auto()
    CANNOT_TELL = auto()
    RAISES = auto()


class Bank:
    def __init__(self):
        self.moods = deque()
        """How each of the next requests ends. With none left, requests succeed."""
        self.hook = Hook.KNOWS
        self.requests = []
        self.inquiries = []
        self.effects = []

    def app(self, *, idempotent=True, reconciles=True, lookup_tier="low"):
        """`pay` is a plain tool, `wire` an idempotent one, and `transfer` has a reconcile hook."""
        app = App()

        @app.tool(risk_tier=lookup_tier, timeout=TIMEOUT)
        def lookup(ctx: ToolContext, cents: int = 0) -> dict:
            """Read the balance."""
            return self.serve(ctx, "lookup", cents)

        @app.tool(risk_tier="medium", timeout=TIMEOUT)
        def pay(ctx: ToolContext, cents: int) -> dict:
            """Pay."""
            return self.serve(ctx, "pay", cents)

        @app.tool(risk_tier="medium", timeout=TIMEOUT, idempotent=idempotent)
        def wire(ctx: ToolContext, cents: int) -> dict:
            """Pay once for each key."""
            return self.serve(ctx, "wire", cents)

        @app.tool(risk_tier="medium", timeout=TIMEOUT)
        def transfer(ctx: ToolContext, cents: int) -> dict:
            """Pay traceably."""
            return self.serve(ctx, "transfer", cents)

        def trace(ctx: ToolContext, cents: int):
            self.inquiries.append(ctx.idempotency_key)
            if self.hook is Hook.RAISES:
                raise TimeoutError("the bank's search is down")
            if self.hook is Hook.CANNOT_TELL:
                return None
            if not self.happened(ctx.idempotency_key):
                raise NotExecuted("the bank has no such transfer")
            return {"traced": cents}

        if reconciles:
            transfer.reconcile(trace)
        app.agent("teller", tools=[lookup, pay, wire, transfer])
        return app

    def serve(self, ctx, tool, cents):
        key, mood = ctx.idempotency_key, self.moods.popleft() if self.moods else Mood.WORKS
        self.requests.append(key)
        if mood is Mood.REFUSES:
            raise NotExecuted("the account is closed")
        if mood is not Mood.RAISES_BEFORE and not (tool == "wire" and self.happened(key)):
            self.effects.append((tool, cents, key))
        if mood is not Mood.WORKS:
            raise ConnectionResetError("the bank hung up")
        return {"paid": cents}

    def happened(self, key):
        return any(key == each for _, _, each in self.effects)

    @property
    def paid(self):
        return [cents for tool, cents, _ in self.effects if tool != "lookup"]
