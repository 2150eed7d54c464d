"""Headless Chromium, driven through its debugging pipe with real mouse and key events."""

import base64
import json
import os
import select
import subprocess

from .environment import PATIENCE, need_tool, wait_until

FLAGS = ["--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic", "--no-first-run",
         "--disable-background-networking", "--disable-component-update", "--disable-sync",
         "--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1280,900"]
# The browser's own controls go by these, and not by the names.
KEY_CODES = {"Tab": 9, "Enter": 13, "ArrowDown": 40}


class Browser:
    def __init__(self, sandbox, path):
        flags = [*FLAGS, f"--user-data-dir={sandbox.path}/chromium"] + ["--no-sandbox"] * (os.geteuid() == 0)
        self.process = sandbox.spawn("sh", "-c", 'exec "$@" 3<&0 4>&1 <&- >&2', "sh", need_tool("chromium"),
                                     *flags, stdin=subprocess.PIPE, bufsize=0)
        self.received, self.calls, self.session, self.events = b"", 0, {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        sandbox.cleanup.callback(self._close)
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.open(path)

    def open(self, path):
        self.evaluate("window.isOld = true")
        self.call("Page.navigate", url=path.as_uri())
        wait_until(lambda: self.evaluate("!window.isOld && document.readyState") == "complete")

    def complaints(self):
        """What the console shows."""
        self.evaluate("0")
        return [event["params"] for event in self.events if event["method"] in
                ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")]

    def requests(self):
        self.evaluate("0")
        return [event["params"]["request"]["url"] for event in self.events
                if event["method"] == "Network.requestWillBeSent"]

    def _close(self):
        self.session = {}
        self.call("Browser.close")
        self.process.wait(PATIENCE)

    def call(self, method, **params):
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params} | self.session
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while True:
            while b"\0" not in self.received:
                assert select.select([self.process.stdout], [], [], PATIENCE)[0], f"no answer to {method}"
                data = self.process.stdout.read(1 << 20)
                assert data, self.process.log.read_text()
                self.received += data
            text, self.received = self.received.split(b"\0", 1)
            if (reply := json.loads(text)).get("id") == self.calls:
                assert "result" in reply, reply
                return reply["result"]
            self.events.append(reply)

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def box(self, element):
        return self.evaluate(f"({element}).getBoundingClientRect().toJSON()")

    def mouse(self, element, click=False):
        box = self.box(element)
        for step in ["mouseMoved"] + ["mousePressed", "mouseReleased"] * click:
            self.call("Input.dispatchMouseEvent", type=step, x=box["x"] + box["width"] / 2,
                      y=box["y"] + box["height"] / 2, button="none" if step == "mouseMoved" else "left",
                      clickCount=1)

    def drag(self, element, start, end):
        """From one share of the element's width to another."""
        box = self.box(element)
        for step, share in (("mousePressed", start), ("mouseMoved", end), ("mouseReleased", end)):
            self.call("Input.dispatchMouseEvent", type=step, x=box["x"] + box["width"] * share,
                      y=box["y"] + box["height"] / 2, button="left", clickCount=1)

    def keys(self, keys, shift=False):
        for key in keys:
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, modifiers=8 * shift,
                      text="\r" if key == "Enter" else key if len(key) == 1 else "",
                      windowsVirtualKeyCode=KEY_CODES.get(key, 0))

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
