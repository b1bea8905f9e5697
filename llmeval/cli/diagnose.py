import logging
from dataclasses import dataclass
from typing import Any

from llmeval.cli import options
from llmeval.cli.analysis_options import BlankLabels, FailedRequestsIfGiven, MeanOver
from llmeval.cli.output import show
from llmeval.text import aligned, figure

_FIGURES = {
    "bias": ("bias", "+.3f"),
    "correlation": ("corr.", ".2f"),
    "agreement": ("agrees", ".1%"),
    "false_accept_rate": ("false pass", ".1%"),
    "false_reject_rate": ("false fail", ".1%"),
    "slope": ("slope", ".2f"),
    "failure_rate": ("no score", ".1%"),
    "labels_saved": ("labels saved", "z,.0f"),
}
_LEGEND = """bias: the judge's mean score minus the true mean. corr.: its correlation with the labels.
false pass: wrong answers that it accepts. false fail: right answers that it rejects.
slope: near 1 if the correction learned from the labels also fits other rows."""


@dataclass(frozen=True)
class Diagnosing:
    baseline: options.Baseline = None
    candidate: options.Candidate = None
    bounds: options.LabelBounds = None
    failures: FailedRequestsIfGiven = None
    blanks: BlankLabels = None
    mean_over: MeanOver = None
    seed: options.Seed = 0


@options.reads_table
@options.option_group("asked", Diagnosing)
def command(source: options.TableSource, asked: Diagnosing, as_json: options.Json = False) -> None:
    """Show which rows count, how each judge errs on each model, and how many labels it saves."""
    from llmeval.analysis.diagnostics import diagnose

    found = diagnose(source.read(asked.bounds, keep=["response_digest"]), **vars(asked))
    account = str(found.attrs["account"])
    if as_json:
        # The JSON is the list of the judges' rows, so the account goes beside it.
        logging.getLogger("llmeval").info(account)
        show(found, as_json)
    elif found.empty:
        other = "other " if found.attrs["account"].design.judge else ""
        advice = f"The table has no {other}judge column. Name one `judge`, or pass --judge-column."
        show(f"{account}\n\n{advice}", as_json)
    else:
        show("\n\n".join(filter(None, [*_on_judges(found), account])), as_json)


def _on_judges(found: Any) -> list[str]:
    rows = found.to_dict("records")
    lines = [
        [row["model"], row["judge"], *(figure(row[name], style) for name, (_, style) in _FIGURES.items())]
        for row in rows
    ]
    table = aligned(["model", "judge", *(title for title, _ in _FIGURES.values())], lines, names=2)
    account = found.attrs["account"]
    own = [row["note"].removeprefix(" ".join(account.scope)).strip() for row in rows]  # The account has that.
    notes = [f"{row['judge']} on {row['model']}: {note}" for row, note in zip(rows, own, strict=True) if note]
    legend = _LEGEND
    if judge := account.design.judge:
        legend += f"\nHere the scores of {judge} stand in for the labels and the true mean."
    return [table, legend, "\n".join(notes), _beside_people(found), _summary(found)]


def _beside_people(found: Any) -> str:
    rated = found.dropna(subset="between_raters")[["model", "judge", "with_rater", "between_raters"]]
    lines = [
        [model, judge, *(figure(value, ".2f") for value in pair)]
        for model, judge, *pair in rated.to_numpy().tolist()
    ]
    header = ["model", "judge", "corr. with one rater", "corr. between raters"]
    return aligned(header, lines, names=2) if lines else ""


def _summary(found: Any) -> str:
    """Which judges are worth their price, from the one that saves the most labels."""
    judged = found.dropna(subset="standing").groupby(["judge", "standing"])
    totals = judged[["labels_saved", "n_labeled"]].sum().sort_values("labels_saved", ascending=False)
    if totals.empty:
        return ""
    lines = [
        [judge, standing, f"{saved:z,.0f}", f"{1 + saved / labeled:.2f}"]
        for (judge, standing), saved, labeled in totals.itertuples()
    ]
    table = aligned(["judge", "over all models", "labels saved", "each label is worth"], lines, names=2)
    advice = "A judge is worth its price if its calls cost less than the labels that it saves."
    if any(standing == "tied for best" for _, standing, *_ in lines):
        advice += " The labels cannot tell the tied ones apart, so take the cheapest."
    return f"{table}\n\n{advice}"
