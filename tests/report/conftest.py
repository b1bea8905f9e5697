from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import llmeval
from llmeval.analysis.demo import MODELS, draw_table


class Parsed(HTMLParser):
    """What a reader sees of a page: its text, its headline, its table rows and the tags that it uses."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.rows, self.text, self.headline = html, set(), [], "", ""
        self.inside = None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
        if tag in ("td", "th", "h1", "style"):
            self.inside = tag

    def handle_endtag(self, tag):
        if tag == self.inside:
            self.inside = None

    def handle_data(self, data):
        if self.inside != "style":
            self.text += data
        if self.inside == "h1":
            self.headline += data
        if self.inside in ("td", "th"):
            self.rows[-1][-1] += data


@pytest.fixture
def report(tmp_path):
    """Markdown is several times quicker, having no plots, and both formats show the same blocks."""

    def write(source, suffix="md", **options):
        written = llmeval.write_report(source, tmp_path / f"report.{suffix}", **options)
        text = written.path.read_text(encoding="utf-8")
        page = Parsed(
            MarkdownIt().enable(["table", "strikethrough"]).render(text) if suffix == "md" else text
        )
        assert " nan" not in page.text.lower()
        page.decision = written.decision
        return page

    return write


@pytest.fixture
def two():
    return draw_table(600, 150, "aqua_rat")


@pytest.fixture(scope="session")
def hostile():
    names = [
        "<script>document.title='run'</script> $\\bad{$ | **b** @all",
        "_通义千问-نموذج-" + "long_organisation/" * 9 + "step-1000",
    ]
    table = draw_table(300, 100, "gsm8k").rename(columns={"judge": "judge_<i>$x^$"})
    return table.assign(
        model=table["model"].map(dict(zip(MODELS, names, strict=True))),
        prompt="Is $5 < $6? <img src=pixel.png> ![a](pixel.png)",
        response="```\n</dd><h1>Ship it</h1>\x1b[31m <link rel=stylesheet href=a.css>"
        + "x" * 3000
        + " so 11",
    )


@pytest.fixture(scope="session")
def rated():
    """Ratings from 1 to 5 of evenly spaced models, with noisy judges."""

    def make(n_models, n_judges, step=0.1):
        rng = np.random.default_rng(0)
        table = pd.DataFrame({"model": [f"m{number}" for number in range(n_models)]})
        table = table.assign(skill=2 + step * np.arange(n_models)).merge(
            pd.DataFrame({"item": range(120)}), "cross"
        )
        label = (table.pop("skill") + rng.normal(0, 0.7, len(table))).round().clip(1, 5)
        noise = {f"judge_{at}": rng.normal(0.3, 0.4 + at / 10, len(table)) for at in range(n_judges)}
        judges = {name: (label + own).clip(1, 5) for name, own in noise.items()}
        return table.assign(label=label.where(table["item"] < 50), **judges)

    return make
