import pandas as pd
import pytest


@pytest.fixture
def saved(tmp_path):
    """Save text under a name, and return the path."""

    def save(text, name="scores.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.fixture
def table():
    return pd.DataFrame(
        {
            "item": ["007", "2", "007", "2"],
            "model": ["old", "old", "new", "new"],
            "label": [1.0, None, None, None],
            "judge": [0.9, 0.25, 0.5, 0.125],
            "prompt": ["=1+1", "Name a fruit.", "=1+1", "Name a fruit."],
            "response": [
                "It comes to two, I believe.",
                "An apple is a fruit.",
                "Eleven, of course.",
                "@pear",
            ],
        }
    )
