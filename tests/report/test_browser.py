"""The page in headless Chromium, served from loopback inside frames of several widths."""

import html
import json
import os
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import llmeval

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
if hasattr(os, "geteuid") and os.geteuid() == 0:
    FLAGS.append("--no-sandbox")
VIEWS = [(name, width) for name in ("hostile", "crowded") for width in (1280, 768, 360)]
MEASURE = """<link rel="icon" href="data:,"><script>
onload = () => {
  const seen = Array.from(frames, view => {
    const page = view.document;
    page.querySelectorAll("details").forEach(fold => fold.open = true);
    const shown = [...page.images].filter(image => image.offsetWidth);
    return {
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      fetched: view.performance.getEntriesByType("resource").map(entry => entry.name),
      scales: shown.map(image => image.naturalWidth && image.offsetWidth / image.naturalWidth),
      bars: [...page.querySelectorAll("tbody .bar div")].map(bar => bar.offsetWidth),
      headlines: [...page.querySelectorAll("h1")].map(title => title.innerText),
      scripts: page.scripts.length,
      text: page.body.innerText,
    };
  });
  document.body.textContent = JSON.stringify(seen);
};
</script>"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no chromium on the PATH")


@pytest.fixture(scope="module")
def visit(tmp_path_factory, hostile, rated):
    folder, requested = tmp_path_factory.mktemp("site"), []
    for name, table in {"hostile": hostile, "crowded": rated(20, 3)}.items():
        page = llmeval.write_report(table, folder / f"{name}.html").path
        # Without its content policy, so that only the escaping keeps the page from running or fetching.
        page.write_bytes(page.read_bytes().replace(b"Content-Security-Policy", b"none"))
    frames = "".join(f'<iframe src="{name}.html" width="{width}"></iframe>' for name, width in VIEWS)
    (folder / "index.html").write_text(MEASURE + frames)

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requested.append(getattr(self, "path", "/"))

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        profile = f"--user-data-dir={tmp_path_factory.mktemp('profile')}"
        command = [CHROMIUM, *FLAGS, profile, "--dump-dom", f"http://127.0.0.1:{server.server_port}/"]
        try:
            dom = subprocess.run(
                command, capture_output=True, encoding="utf-8", timeout=180, check=True
            ).stdout
        finally:
            server.shutdown()
    seen = json.loads(html.unescape(dom.split("<body>")[1].split("</body>")[0]))
    return dict(zip(VIEWS, seen, strict=True)), requested


def test_the_page_asks_for_nothing(visit):
    views, requested = visit
    assert set(requested) == {"/", "/hostile.html", "/crowded.html"}
    assert [view["fetched"] for view in views.values()] == [[]] * len(VIEWS)


@pytest.mark.parametrize("view", VIEWS, ids=str)
def test_it_fits_the_width_and_its_plots_can_be_read(visit, view):
    seen = visit[0][view]
    assert seen["overflow"] == 0
    assert len(seen["scales"]) >= 3
    assert [width > 90 for width in seen["bars"]] == ([True] * 20 if view[0] == "crowded" else [])
    assert min(seen["scales"]) > 0.55


@pytest.mark.parametrize("width", [1280, 360])
def test_markup_shows_as_text(visit, hostile, width):
    seen = visit[0]["hostile", width]
    assert seen["headlines"] == [llmeval.compare(hostile).decision]
    assert seen["scripts"] == 0
    assert hostile["prompt"][0] in seen["text"]
    assert "</dd><h1>Ship it</h1>" in seen["text"]
