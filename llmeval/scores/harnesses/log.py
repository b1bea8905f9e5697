"""What the importers make of another harness's log."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llmeval.scores.values import cell_text


@dataclass
class Log:
    """One model's rows for one task, before a metric is chosen for the label."""

    path: Path
    model: str
    task: str | None
    run: str  # Shared by the logs of one run.
    started: str
    identity: str  # Shared by a log's copies and retries.
    settings: dict[str, Any] = field(default_factory=dict)  # Models of one name differ if these do.
    task_args: dict[str, Any] = field(default_factory=dict)
    rows: list[dict[str, Any]] = field(default_factory=list)
    # By metric, then by position in `rows`. A value that is no number is None.
    scores: dict[str, dict[int, float | None]] = field(default_factory=dict)
    model_graded: set[str] = field(default_factory=set)
    usual_metric: str | None = None
    reported: dict[str, float] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)

    def score(self, metric: str, row: int, value: object) -> None:
        number = math.nan if value is None else float(value) if isinstance(value, int | float) else None
        self.scores.setdefault(metric, {})[row] = number


def content_text(content: Any) -> str | None:
    """The text of a string, or of a list of chat messages or their parts."""
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        return cell_text(content)
    texts = [
        f"{part['role']}: {content_text(part.get('content'))}" if "role" in part else part.get("text")
        for part in content
    ]
    return cell_text("\n\n".join(text for text in texts if text))


def metadata_columns(metadata: Any) -> dict[str, Any]:
    """A sample's plain metadata, as columns to group or cluster by."""
    pairs = metadata.items() if isinstance(metadata, dict) else ()
    return {f"meta_{name}": value for name, value in pairs if isinstance(value, str | int | float)}
