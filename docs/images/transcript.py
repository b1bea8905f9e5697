"""Draws transcript.png from the real page. Run it from the root: python docs/images/transcript.py"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

sys.path.append(".")
from tests.web.serving import Browser, Server, Tab

QUESTION, RECORD = "When does order 21 arrive?", "Order 21 is due on May 22."
MESSAGES = [
    {"role": "user", "content": QUESTION},
    {"role": "assistant", "tool_calls": [{"id": "1", "name": "find_order", "arguments": {"order": 21}}]},
    {"role": "tool", "tool_call_id": "1", "content": RECORD},
    {"role": "assistant", "content": "It arrives on May 22."},
]
ROW = {"item": 21, "question": QUESTION, "reference": "May 22", "messages": MESSAGES, "context": [RECORD]}

with tempfile.TemporaryDirectory() as name:
    table = Path(name) / "scores.jsonl"
    pd.DataFrame([ROW]).to_json(table, orient="records", lines=True)
    with Browser(Path(name) / "profile") as browser, Server("label", table, "--budget", 1) as server:
        tab = Tab(browser, server.address, 800, 840)
        tab.sign_in("rater 1")
        tab.screenshot(Path(__file__).with_suffix(".png"))
