"""The manual's examples run, its links resolve and its reference is whole.

Each page runs from top to bottom in a folder of its own: `python` blocks, the `llmeval` commands of `sh`
blocks, and `console` blocks, which must show their real output, the time of day apart.
A labeling page is started and labeled to its end.
A `toml` or `python` block that opens with a file's name is saved under it.
`pytest` must pass, unless its line says that it fails.
`python tests/test_docs.py [PAGE...]` writes that output into the pages.
"""

import dataclasses
import inspect
import io
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from string import Template

import pytest
import typer

import llmeval
from llmeval.cli.main import build_app, main

ROOT = Path(__file__).resolve().parents[1]
PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^```(?P<language>\w*)\n(?P<code>.*?)^```$", re.MULTILINE | re.DOTALL)
EXAMPLE_URL = re.compile(r"http://localhost:\d+/v1")
CLOCK = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")
OPTION = re.compile(r"(?<![\w-])--[a-z][\w-]*")


class Page:
    def __init__(self, name):
        self.name, self.path = name, ROOT / name
        self.text = self.path.read_text(encoding="utf-8")
        self.prose = FENCE.sub("", self.text)

    def first(self, language):
        return next(block["code"] for block in FENCE.finditer(self.text) if block["language"] == language)

    def anchors(self):
        headings = re.findall(r"^#+ (.*)", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    def rows(self, heading):
        """The first table under the heading, as pairs of the first cell and the others."""
        table = re.search(
            rf"^#+ {heading}\n.*?^\|---.*?\n(.*?)(\n\n|\Z)", self.prose, re.MULTILINE | re.DOTALL
        )
        return [line.strip("| ").partition(" |")[::2] for line in table[1].splitlines()]


@contextmanager
def surroundings(page, folder):
    """Enter the folder with the page's files. Yields the URL of the mock, the only host within reach."""
    from llmeval.scores.formats.files import from_json
    from tests.docs_files import FILES, SUMS, reply
    from tests.runs.mock_server import MockServer

    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        assert host == "127.0.0.1", f"{page.name} looks up {host}"
        return resolve(host, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch, MockServer(reply) as server:
        patch.chdir(folder)
        for name in [name for name in os.environ if re.search("^OPENAI_|_PROXY$", name.upper())]:
            patch.delenv(name)
        settings = {
            "OPENAI_BASE_URL": server.url,
            "HF_HUB_OFFLINE": "1",
            "MPLBACKEND": "agg",
            "JUDGE_KEY": "k",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        patch.setattr(socket, "getaddrinfo", loopback_only)
        items = SUMS.to_dict("records")
        patch.setattr("llmeval.tasks.load.hub_tables", lambda *_: [from_json(Path("hub"), items)])
        FILES.get(page.name, lambda _: None)(page)
        for file in Path().glob("*.toml"):
            file.write_text(EXAMPLE_URL.sub(server.url, file.read_text()))
        yield server.url


def run_command(line):
    """What a terminal would show."""
    program, *arguments = shlex.split(line, comments=True)
    assert program == "llmeval", f"Only llmeval's output can be checked: {line}"
    if arguments[0] == "label" or arguments[:2] == ["ab", "serve"]:
        from tests.docs_files import label_as_a_person_would

        assert label_as_a_person_would(arguments), f"{line}\nasked for no label."
        return ""
    shown = io.StringIO()
    with redirect_stdout(shown), redirect_stderr(shown), pytest.raises(SystemExit) as stopped:
        main(arguments)
    fine = (0, 3, 4) if arguments[0] == "gate" else (0,)  # A gate's verdict is in its output.
    assert (stopped.value.code or 0) in fine, f"{line}\nexited with {stopped.value.code}:\n{shown.getvalue()}"
    return shown.getvalue()


def run_script(code):
    """A block that needs a shell. The reader's own scripts, such as ./promote, do nothing."""
    for name in re.findall(r"\./([\w-]+)", code):
        Path(name).write_text("#!/bin/sh\n")
        Path(name).chmod(0o755)
    alias = f'llmeval() {{ {shlex.quote(sys.executable)} -m llmeval "$@"; }}'
    subprocess.run(["sh", "-ec", f"{alias}\n{code}"], check=True, stdout=subprocess.DEVNULL)


def run_pytest(line):
    done = subprocess.run(
        [sys.executable, "-m", *shlex.split(line, comments=True)], capture_output=True, text=True
    )
    if "# fails" in line:
        assert "AssertionError: Undecided" in done.stdout, done.stdout
        assert "llmeval select runs/agent --n 80 " in done.stdout, done.stdout
    else:
        assert done.returncode == 0, done.stdout


def with_real_output(page, folder):
    """Run the page's examples, and return its text with what the console blocks really print."""
    from tests.docs_files import fill_in_sheets

    labelers = fill_in_sheets if page.name == "docs/labeling.md" else lambda: None
    names = {"__name__": "example"}

    def run_block(block):
        language, code = block["language"], EXAMPLE_URL.sub(url, block["code"])
        commands = re.findall(r"^llmeval .*", code.replace("\\\n", ""), re.MULTILINE)
        if language == "console":
            lines = re.findall(r"^\$ ((?:.*\\\n)*.*)", block["code"], re.MULTILINE)
            assert lines, f"A console block of {page.name} has no command."
            shown = [run_command(EXAMPLE_URL.sub(url, line.replace("\\\n", ""))) for line in lines]
            real = "```console\n" + "\n".join(map("$ {}\n{}".format, lines, shown)) + "```"
            return block[0] if CLOCK.sub("", real) == CLOCK.sub("", block[0]) else real
        if name := re.match(r"# (\w+\.(toml|py))\n", code):
            Path(name[1]).write_text(code)
        elif code.startswith("pytest "):
            run_pytest(code)
        elif language == "python":
            # Blank lines in front make a traceback give the page's own line numbers.
            example = compile("\n" * page.text.count("\n", 0, block.start("code")) + code, page.path, "exec")
            # A figure's page may give the recipe of a benchmark's data, which is too large to make here.
            if "llmeval" in code or not page.name.startswith("docs/figures/"):
                exec(example, names)
                labelers()
        elif language == "sh" and commands and re.search(r"[|$]", code):
            run_script(code)
        elif language == "sh":
            for command in commands:
                run_command(command)
                labelers()
        return block[0]

    with surroundings(page, folder) as url:
        return FENCE.sub(run_block, page.text)


def commands():
    """Each command's name, such as "ab new", with its options."""

    def under(command, words):
        if hasattr(command, "commands"):
            for name, child in command.commands.items():
                yield from under(child, [*words, name])
        else:
            yield (
                " ".join(words),
                {name for param in command.params for name in (*param.opts, *param.secondary_opts)},
            )

    return dict(under(typer.main.get_command(build_app()), []))


def quoted(text):
    return set(re.findall(r"`(\w+)[`(]", text))


@pytest.mark.parametrize("name", [name for name in PAGES if FENCE.search(Page(name).text)])
def test_examples_run_and_print_what_is_shown(name, tmp_path):
    page = Page(name)
    assert with_real_output(page, tmp_path) == page.text, "Refresh the output: python tests/test_docs.py"


@pytest.mark.parametrize("name", PAGES)
def test_links_resolve(name):
    page, broken = Page(name), []
    for link in re.findall(r'(?:\]\(|<img src=")(?!https?:)([^)"\s]+)[)"]', page.prose):
        file, _, anchor = link.partition("#")
        target = page.path.parent / file if file else page.path
        if not target.exists() or (anchor and anchor not in Page(target).anchors()):
            broken.append(link)
    broken += [path for path in re.findall(r"benchmarks/\w+\.py", page.text) if not (ROOT / path).exists()]
    assert not broken


def test_the_readme_lists_every_page():
    """A folder of pages is listed by its own README."""
    listed = set(re.findall(r"\]\((docs/.*?)\)", str(Page("README.md").rows("Manual"))))
    assert listed == {name for name in PAGES if re.fullmatch(r"docs/([^/]+|\w+/README\.md)", name)}


def test_no_example_escapes_by_its_fence():
    known = {"python", "sh", "console", "text", "toml", "csv", "xml", "json", "yaml"}
    for page in map(Page, PAGES):
        assert {block["language"] for block in FENCE.finditer(page.text)} <= known, page.name
        assert not re.search(r"^\s*```", page.prose, re.MULTILINE), page.name


def test_the_commands_of_workflows_exist_with_their_options():
    """A `yaml` block is a CI workflow, which cannot run here."""
    blocks = [
        block["code"]
        for name in PAGES
        for block in FENCE.finditer(Page(name).text)
        if block["language"] == "yaml"
    ]
    assert blocks
    for code in blocks:
        variables = dict(re.findall(r"^ +([A-Z_]+): (.*)", code, re.MULTILINE))
        calls = re.findall(r"llmeval (\w+) (.*)", Template(code).safe_substitute(variables))
        assert calls
        for name, arguments in calls:
            assert set(OPTION.findall(arguments)) <= commands()[name], name


def test_the_manual_names_no_unknown_option():
    known = {"--help", "--version", "--log_samples", "--output_path"}.union(*commands().values())
    for page in (Page(name) for name in PAGES if not name.startswith("docs/figures/")):
        assert set(OPTION.findall(page.prose)) <= known, page.name


def test_the_reference_has_every_command_with_its_own_options():
    rows = Page("docs/reference.md").rows("Commands")
    listed = {re.match(r"`([a-z -]+)", usage)[1].strip(): set(OPTION.findall(rest)) for usage, rest in rows}
    real = commands()
    assert listed.keys() == real.keys()
    for name, options in listed.items():
        assert options <= real[name], name


def test_the_reference_has_every_public_name_with_its_own_parameters():
    page = Page("docs/reference.md")
    calls = " ".join(name for name, _ in page.rows("Python"))
    assert quoted(calls) | {"Comparison"} == set(llmeval.__all__)
    for name, parameters in re.findall(r"`(\w+)\((.*?)\)`", calls):
        real = inspect.signature(getattr(llmeval, name)).parameters
        assert set(re.findall(r"\w+", parameters)) <= set(real), name


def test_the_reference_has_every_field_of_every_result():
    from llmeval.analysis.demo import draw_table
    from llmeval.tasks.task import Task

    def fields(result):
        return {field.name for field in dataclasses.fields(result) if not field.name.startswith("_")}

    makers = [llmeval.compare, llmeval.rank, llmeval.mean, llmeval.quantile, llmeval.plan, llmeval.select]
    makers += [llmeval.agreement, llmeval.gate, llmeval.write_report, llmeval.ABTest.status]
    results = [Task, *(inspect.signature(maker).return_annotation for maker in makers)]
    real = {result.__name__: fields(result) for result in results}
    table = draw_table(200, 40, "gsm8k")
    ranking = llmeval.rank(table)
    rated = llmeval.rank(table.assign(opponent="another"))
    real["Ranking"] |= {*ranking.models, *rated.models, *ranking.differences}
    real["Decision"] |= set(llmeval.gate(table, *table["model"].unique(), [{}]).checks)
    real["Status"] = real["Status"] - real["Comparison"] | {"Comparison"}
    real |= {"estimate": {*llmeval.estimate(table), "by"}, "diagnose": set(llmeval.diagnose(table))}
    assert {name.strip("`"): quoted(rest) for name, rest in Page("docs/reference.md").rows("Results")} == real


if __name__ == "__main__":
    sys.path[0] = str(ROOT)
    for page in map(Page, sys.argv[1:] or PAGES):
        if "```console" in page.text:
            with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
                text = with_real_output(page, folder)
            if text != page.text:
                page.path.write_text(text, encoding="utf-8")
                print(f"Rewrote {page.name}.")
