"""Draws labeling.png from the real page. Run it from the repository's root: python docs/images/labeling.py"""

import sys
import tempfile
from pathlib import Path

from PIL import Image

sys.path.append(".")
from tests.web.serving import Browser, Server, Tab, responses

RESPONSE = r"""Let the sides be $a$ and $b$. **Two facts** are given:

1. The perimeter: \(2(a+b) = 28\), so \(a + b = 14\).
2. The diagonal: \(\sqrt{a^2+b^2} = 10\).

\[ ab = \frac{(a+b)^2 - (a^2+b^2)}{2} = 48 \]

```python
assert 6**2 + 8**2 == 10**2  # Sides of 6 and 8 fit.
```

The area is $\boxed{48}$."""
QUESTION = "A rectangle has a perimeter of $28$ and a diagonal of $10$. What is its area?"
DESKTOP, PHONE, HEIGHT, GAP = 900, 375, 690, 16

with tempfile.TemporaryDirectory() as name:
    folder, table = Path(name), responses(400).drop(columns="prompt")
    # Spaces of no width make every view a different one.
    texts = [RESPONSE + "\u200b" * row for row in range(len(table))]
    table["question"] = [QUESTION + "\u200b" * item for item in table["item"]]
    table.assign(reference="48", response=texts).to_parquet(folder / "scores.parquet")
    arguments = ("label", folder / "scores.parquet", "--budget", 260, "--ask", "Is it right?")
    with Browser(folder / "profile") as browser, Server(*arguments) as server:
        tab, picture = (
            Tab(browser, server.address),
            Image.new("RGB", (DESKTOP + GAP + PHONE, HEIGHT), "white"),
        )
        tab.sign_in("rater 1")
        for _ in range(48):
            tab.press("1")
            tab.settled()
        for width, left in ((DESKTOP, 0), (PHONE, DESKTOP + GAP)):
            tab.resize(width, HEIGHT)
            tab.screenshot(folder / "part.png")
            picture.paste(Image.open(folder / "part.png"), (left, 0))
    picture.save(Path(__file__).with_suffix(".png"), optimize=True)
