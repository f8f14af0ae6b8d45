"""A headless Chromium that opens reports from disk."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.common.action_chains import ActionChains

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1200,900"
)


class Browser(webdriver.Chrome):
    def __init__(self) -> None:
        program, driver = shutil.which("chromium"), shutil.which("chromedriver")
        assert program and driver, "put chromium and chromedriver on PATH"
        options = webdriver.ChromeOptions()
        options.binary_location = program
        for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "WARNING", "performance": "ALL"})
        super().__init__(options, webdriver.ChromeService(driver))
        self.set_script_timeout(120)

    def open(self, path: Path) -> None:
        self.get_log("performance")
        self.get(path.as_uri())
        self.settle()

    def settle(self) -> None:
        self.execute_script("await drawn; for (const _ of [1, 2]) await new Promise(requestAnimationFrame)")

    def find(self, selector: str):
        return self.find_element("css selector", selector)

    def requests(self) -> list[str]:
        events = [json.loads(entry["message"])["message"] for entry in self.get_log("performance")]
        urls = [e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"]
        return [url for url in urls if not url.startswith("data:")]

    def point(self, selector: str, across: float, down: float = 0.5) -> ActionChains:
        """Towards a place in a plot's frame, given as shares of its width and height."""
        plot = self.find(f"{selector} .frame")
        self.execute_script("arguments[0].scrollIntoView({block: 'center'})", plot)
        self.settle()
        x, y = self.execute_script(
            """const [plot, across, down] = arguments, box = plot.getBoundingClientRect();
            return [box.left + across * box.width, box.top + down * box.height]""",
            plot,
            across,
            down,
        )
        actions = ActionChains(self, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(round(x), round(y))
        actions.w3c_actions.key_action.pause()
        return actions

    def tap(self, selector: str, across: float = 0.5, down: float = 0.5) -> None:
        """Touches an element as a finger does, which covers several pixels."""
        target = self.find(selector)
        self.execute_script("arguments[0].scrollIntoView({block: 'center'})", target)
        self.settle()
        box = self.execute_script("return arguments[0].getBoundingClientRect()", target)
        point = {
            "x": box["x"] + across * box["width"],
            "y": box["y"] + down * box["height"],
            "radiusX": 10,
            "radiusY": 10,
        }
        for kind, points in (("touchStart", [point]), ("touchEnd", [])):
            self.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        self.settle()

    def press(self, *keys: str):
        """Returns the element that then has the focus."""
        ActionChains(self).send_keys(*keys).perform()
        self.settle()
        return self.switch_to.active_element

    def hover(self, selector: str, across: float, down: float = 0.5) -> list[str]:
        self.point(selector, across, down).perform()
        self.settle()
        return self.find("#tooltip").text.splitlines()
