"""A real server on loopback, and headless Chromium driven over its debugging pipe."""

import base64
import http.client
import json
import os
import shutil
import subprocess
import sys
import time
from urllib.parse import urlsplit

import numpy as np
import pandas as pd

from llmeval.labels.folder import Folder
from llmeval.labels.ratings import ProjectRatings, last_words
from llmeval.project import find_project
from llmeval.web.access import Access

TOKEN = "token-of-the-owner-in-tests"
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
CHROMIUM_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
if hasattr(os, "geteuid") and os.geteuid() == 0:
    CHROMIUM_FLAGS.append("--no-sandbox")


def responses(items, rates=(0.5, 0.8), seed=0):
    """A table without labels, whose responses say whether they are right."""
    random, models = np.random.default_rng(seed), ["old", "new", "third"][: len(rates)]
    right = (random.random((len(rates), items)) < np.array(rates)[:, None]).ravel()
    item = np.tile(np.arange(items), len(rates))
    return pd.DataFrame(
        {
            "item": item,
            "model": np.repeat(models, items),
            "prompt": [f"Question {number}?" for number in item],
            "response": [
                f"{'right' if is_right else 'wrong'} {number}" for number, is_right in enumerate(right)
            ],
            "judge": (0.3 * right + 0.7 * random.random(len(right))).round(3),
        }
    )


def ratings_beside(table):
    """The ratings that count, in the project of a table."""
    return last_words(ProjectRatings(Folder(find_project([table]).labels_folder)).frame())


class Client:
    """One connection that is kept open."""

    def __init__(self, port, role="owner"):
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        self.headers = {"Content-Type": "application/json"}
        if role:
            self.headers["Authorization"] = f"Bearer {Access(TOKEN).token_of(role)}"

    def call(self, path, body=None, **headers):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        self.connection.request("GET" if body is None else "POST", path, data, self.headers | headers)
        self.reply = self.connection.getresponse()
        text = self.reply.read().decode()
        is_json = self.reply.getheader("content-type") == "application/json"
        return self.reply.status, json.loads(text) if is_json else text

    def ok(self, path, body=None):
        status, reply = self.call(path, body)
        assert status == 200, reply
        return reply


class Server:
    def __init__(self, *arguments):
        self.arguments, self.port = [str(argument) for argument in arguments], 0
        self.start()

    def start(self):
        command = [sys.executable, "-m", "llmeval", *self.arguments, "--port", str(self.port)]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, encoding="utf-8", env=os.environ | {"LLMEVAL_TOKEN": TOKEN}
        )
        self.address = self.process.stdout.readline().strip()
        self.port = urlsplit(self.address).port
        assert self.port, "the server did not start"

    def kill(self):
        """Returns what it printed after its address."""
        self.process.kill()
        return self.process.communicate()[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.returncode is None:
            self.kill()


class Browser:
    def __init__(self, profile):
        (commands, self._commands), (replies, answers) = os.pipe(), os.pipe()
        # Chromium reads from descriptor 3 and writes to 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        arguments = [*CHROMIUM_FLAGS, f"--user-data-dir={profile}", "--remote-debugging-pipe"]
        self._process = subprocess.Popen([*shell, CHROMIUM, *arguments], stdin=commands, stdout=answers)
        os.close(commands), os.close(answers)
        self._replies, self._unread, self._count, self.events = replies, b"", 0, []

    def send(self, method, session=None, **params):
        self._count += 1
        message = {"id": self._count, "method": method, "params": params}
        os.write(
            self._commands, json.dumps(message | ({"sessionId": session} if session else {})).encode() + b"\0"
        )
        while True:
            while b"\0" not in self._unread:
                chunk = os.read(self._replies, 1 << 20)
                assert chunk, "Chromium has quit"
                self._unread += chunk
            text, _, self._unread = self._unread.partition(b"\0")
            if (reply := json.loads(text)).get("id") == self._count:
                assert "error" not in reply, reply
                return reply["result"]
            self.events.append(reply)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._commands)  # Chromium quits when its pipe closes.
        self._process.wait(30)
        os.close(self._replies)


class Tab:
    """A window with storage of its own, as on another person's machine."""

    def __init__(self, browser, address, width=1280, height=800):
        context = browser.send("Target.createBrowserContext")
        target = browser.send("Target.createTarget", url="about:blank", **context)
        session = browser.send("Target.attachToTarget", flatten=True, **target)["sessionId"]
        self.send = lambda method, **params: browser.send(method, session, **params)
        for domain in ("Log", "Runtime", "Network"):
            self.send(f"{domain}.enable")
        self.send("Emulation.setFocusEmulationEnabled", enabled=True)
        self.resize(width, height)
        self.send("Page.navigate", url=address)
        self.until("location.href != 'about:blank' && document.readyState == 'complete'")

    def resize(self, width, height, scale=1):
        self.send(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=scale,
            mobile=width < 500,
        )

    def value(self, expression):
        reply = self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def until(self, expression, seconds=60):
        end = time.monotonic() + seconds
        while not (found := self.value(expression)):
            assert time.monotonic() < end, f"never true: {expression}\n{self.text()}"
            time.sleep(0.01)
        return found

    def text(self, selector="body"):
        return self.value(f"document.querySelector({selector!r})?.innerText")

    def press(self, *keys, repeat=False):
        for key in keys:
            typed = (
                {"text": "\r", "windowsVirtualKeyCode": 13}
                if key == "Enter"
                else {"text": key * (len(key) == 1)}
            )
            self.send("Input.dispatchKeyEvent", type="keyDown", key=key, autoRepeat=repeat, **typed)
            self.send("Input.dispatchKeyEvent", type="keyUp", key=key)

    def click(self, selector, when):
        box = self.value(f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()")
        at = {"x": box["x"] + 9, "y": box["y"] + 9, "button": "left", "clickCount": 1, "timestamp": when}
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, **at)

    def sign_in(self, name):
        self.until("document.activeElement.id == 'name'")
        self.press(*name, "Enter")
        return self.settled()

    def settled(self):
        """The id of the view that is shown once the server has answered; empty if there is none."""
        self.until("document.body.ariaBusy == 'false'")
        return self.value("document.getElementById('view').dataset.view")

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.send("Page.captureScreenshot")["data"]))
