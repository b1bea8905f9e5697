from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parent.parent / "notebooks"
EXPECTED = {
    "benchmark-report": "r1-qwen-7b is better than r1-llama-8b.",
    "compare-models": "r1-qwen-7b is better than r1-llama-8b.",
    "online-ab-test": "r1-qwen-7b is better than r1-llama-8b.",
    "paper-simulations": "concept_shift, joint: median",
}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_it_is_stored_without_outputs_and_runs_without_warnings(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    NotebookClient(
        notebook, timeout=600, startup_timeout=300, resources={"metadata": {"path": tmp_path}}
    ).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert EXPECTED[path.stem] in str(outputs)
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert not [output for output in outputs if "Warning" in output.get("text", "")]
