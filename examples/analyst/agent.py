"""An analyst that answers questions about made-up orders by writing and running Python."""

from pathlib import Path

from hitl import App, Sandbox, run_python

app = App()
box = Sandbox(memory_mb=256, timeout=10)
orders = Path(__file__).with_name("orders.csv").read_bytes()
python = run_python(app, box, risk_tier="high", files={"orders.csv": orders})

app.agent(
    "analyst",
    system="You answer questions about orders.csv. Compute each figure with Python's own library.",
    tools=[python],
)
