"""What the manual's examples take for granted: the reader's own files, a model server and labelers."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

LOGS = Path(__file__).parent / "scores" / "logs"
SUMS = pd.DataFrame(
    {"question": f"What is {at} + {at + 7}?", "answer": f"#### {2 * at + 7}", "total": 2 * at + 7}
    for at in range(160)
)


def scores(n_labeled):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"item": np.arange(1000).repeat(2), "model": ["old", "new"] * 1000})
    right = random.random(2000) < np.tile([0.6, 0.7], 1000)
    return table.assign(
        task=np.where(table["item"] % 2, "odd", "even"),
        response=np.where(right, "A right answer.", "A wrong answer."),
        judge=random.normal(right, 0.3).round(3),
        label=np.where(table["item"] < n_labeled, right, np.nan),
    )


def fill_in_sheets():
    """Label the empty sheets drawn from `scores`."""
    for path in Path().glob("*.csv"):
        sheet = pd.read_csv(path)
        if {"key", "response"} <= {*sheet} and sheet["label"].isna().all():
            sheet.assign(label=sheet["response"].str.contains("right")).to_csv(path, index=False)


def label_as_a_person_would(arguments):
    """Serve a labeling page on practice data, and label to its end. Returns the number of responses read."""
    from tests.web.serving import Client, Server

    with Server(*arguments) as server:
        client, count = Client(server.port), 0
        offer = client.ok("/page/next", {"rater": "me"})
        while offer["view"]:
            text = re.sub("<[^>]*>", " ", offer["html"])
            reference, answer = (
                re.search(rf"(?:{words})\s+(?:May )?(\d+)", text)[1]
                for words in ("Reference", "answer is|arrives? on")
            )
            rating = {"rater": "me", "view": offer["view"], "values": [int(reference == answer)]}
            offer, count = client.ok("/page/rate", rating), count + 1
    return count


def _demo(_):
    from llmeval.cli.demo import command

    command()


def _two_runs(_):
    for day, (_, run) in zip(("tue", "mon"), scores(200).groupby("model"), strict=True):
        Path("runs", day).mkdir(parents=True)
        run.assign(model="small").to_parquet(f"runs/{day}/scores.parquet")


def _sheets(_):
    scores(0).to_csv("scores.csv", index=False)
    labels = scores(30).dropna()[["task", "item", "model", "label"]]
    labels[:20].to_excel("filled.xlsx", index=False)
    labels[20:40].to_csv("a.csv", index=False)
    labels[40:].to_json("b.json", orient="records")
    rated = pd.concat([labels.assign(rater=name) for name in ("first", "second")], ignore_index=True)
    rated.loc[[3, 17, 40], "label"] = 1 - rated["label"]
    rated.to_csv("rated.csv", index=False)


def _logs(_):
    for path in shutil.copytree(LOGS / "lm_eval/old", Path("lm_eval_output/old")).iterdir():
        path.write_text(re.sub(r'\bstrict"', 'strict-match"', path.read_text()))
    Path("logs").mkdir()
    for model in ("old", "new"):
        log = json.loads((LOGS / "inspect.json").read_text())
        log["eval"] |= {"model": model, "run_id": model, "task_id": model, "eval_id": model}
        with zipfile.ZipFile(f"logs/{model}.eval", "w") as archive:
            for sample in log.pop("samples"):
                archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", json.dumps(sample))
            archive.writestr("header.json", json.dumps(log))
    shutil.copy(LOGS / "promptfoo.json", "results.json")
    from llmeval import read_scores

    labeled = read_scores("results.json").dropna(subset="label")
    labeled.filter(["item", "model", "sample", "label"]).to_csv("filled.csv", index=False)


def _responses(toml_name):
    def write(page):
        Path(toml_name).write_text(page.first("toml"))
        SUMS.to_csv("invoices.csv", index=False)
        answers = pd.DataFrame(
            {"item": SUMS.index, "response": [f"The answer is {n}." for n in SUMS["total"]]}
        )
        both = pd.concat([answers.assign(model="old"), answers.assign(model="big")])
        both.to_json("answers.jsonl", orient="records", lines=True)
        answers[["response"]].assign(prompt=SUMS["question"])[:20].to_csv("chats.csv", index=False)

    return write


# The guides are absent on purpose: a reader must be able to follow them in an empty folder.
FILES = {
    "README.md": _demo,
    "docs/judges.md": _responses("polite.toml"),
    "docs/labeling.md": lambda _: scores(0).to_csv("scores.csv", index=False),
    "docs/other-harnesses.md": _logs,
    "docs/project.md": lambda _: scores(200).to_csv("scores.csv", index=False),
    "docs/runs.md": _responses("run.toml"),
    "docs/scale.md": _demo,
    "docs/score-table.md": _two_runs,
    "docs/sequential.md": _demo,
    "docs/sheets.md": _sheets,
    "docs/shift-tests.md": lambda _: scores(200).to_csv("scores.csv", index=False),
    "docs/tasks.md": _responses("invoices.toml"),
}


def reply(body):
    """The mock's answers, with verdicts on the scales of the rubric and of the manual's own judge."""
    from tests.runs.mock_server import answer, completion

    prompt = body["messages"][-1]["content"]
    for marker, verdict in [("Tone", "polite"), ("Rating", 4)]:
        if f'"{marker}: X"' in prompt:
            return completion(f"{marker}: {verdict}", model=body["model"])
    return answer(body)
