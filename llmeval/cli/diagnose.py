from llmeval.cli.options import Json, LabelBounds, Seed, TableSource, reads_table
from llmeval.cli.output import show
from llmeval.errors import InputError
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


@reads_table
def command(source: TableSource, bounds: LabelBounds = None, seed: Seed = 0, as_json: Json = False) -> None:
    """Show how each judge errs on each model, and how many labels it saves."""
    from llmeval.analysis.diagnostics import diagnose

    found = diagnose(source.read(bounds, keep=()), bounds=bounds, seed=seed)
    if found.empty:
        raise InputError("The table has no judge column. Name one `judge`, or pass --judge-column.")
    rows = found.to_dict("records")
    lines = [
        [row["model"], row["judge"], *(figure(row[name], style) for name, (_, style) in _FIGURES.items())]
        for row in rows
    ]
    table = aligned(["model", "judge", *(title for title, _ in _FIGURES.values())], lines, names=2)
    notes = "\n".join(f"{row['judge']} on {row['model']}: {row['note']}" for row in rows if row["note"])
    show(found if as_json else f"{table}\n\n{notes}".strip(), as_json)
