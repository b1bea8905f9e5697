import re
from pathlib import Path

import llmeval


def test_no_group_has_a_possessive_quantifier():
    """Before Python 3.11.5, `(?:a|bc)*+` matches wrongly. `(?>(?:a|bc)*)` is right."""
    possessive = re.compile(r"(?<!\\)\)([*+?]|\{+[0-9,]+\}+)\+")
    sources = Path(llmeval.__file__).parent.rglob("*.py")
    assert not [path.name for path in sources if possessive.search(path.read_text(encoding="utf-8"))]
