"""`ng.view`, `ngraph view` and `WriteView`: what they write, and how it shows in a browser."""

import json
import os
import subprocess
import threading
from itertools import count


class Browser:
    """Headless Chromium, driven over a pipe by its DevTools protocol."""

    FLAGS = (
        "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run --disable-sync "
        "--disable-background-networking --disable-component-update"
    )
    PATIENCE = 200

    def __init__(self, program, folder):
        flags = [*self.FLAGS.split(), f"--user-data-dir={folder}", *["--no-sandbox"] * (os.geteuid() == 0)]
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", program, *flags]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._watchdog = threading.Timer(self.PATIENCE, self._process.kill)
        self._watchdog.start()
        self._numbers, self._session, self._unread, self.events = count(1), {}, b"", []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")
        self.send(
            "Network.emulateNetworkConditions",
            offline=True,
            latency=0,
            downloadThroughput=-1,
            uploadThroughput=-1,
        )
        self.send(
            "Emulation.setDeviceMetricsOverride", width=1440, height=900, deviceScaleFactor=1, mobile=False
        )

    def close(self):
        self._session = {}
        self.send("Browser.close")
        self._process.communicate()
        self._watchdog.cancel()

    def _receive(self):
        while b"\0" not in self._unread:
            self._unread += (chunk := self._process.stdout.read1())
            assert chunk, "Chromium has ended"
        text, _, self._unread = self._unread.partition(b"\0")
        self.events.append(json.loads(text))
        return self.events[-1]

    def send(self, method, **params):
        number = next(self._numbers)
        request = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != number:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def errors(self):
        return self.seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")

    def open(self, path):
        self.events.clear()
        self.send("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def run(self, script):
        reply = self.send("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, expression="x.textContent"):
        """For the elements that show, once the page has come to rest."""
        self.run("""(async () => {
            do await new Promise(requestAnimationFrame); while (document.querySelector("[aria-busy=true]"));
        })()""")
        found = f"[...document.querySelectorAll({json.dumps(selector)})].filter((x) => x.checkVisibility())"
        return self.run(f"{found}.map((x) => {expression})")

    def mouse(self, kind, x, y, **rest):
        self.send("Input.dispatchMouseEvent", type=f"mouse{kind}", x=x, y=y, **rest)

    def click(self, selector, text=""):
        position = next(i for i, each in enumerate(self.each(selector)) if text in each)
        box = self.each(selector, "x.getBoundingClientRect().toJSON()")[position]
        for kind in ("Pressed", "Released"):
            self.mouse(
                kind, box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, button="left", clickCount=1
            )

    def search(self, text):
        self.run("document.getElementById('search').select()")
        self.send("Input.insertText", text=text)
