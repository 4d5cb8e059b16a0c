"""Drives the web console in headless Chromium."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright
from plugin_files import SECTION, built_in_code, custom_section
from programs import program
from servers import Server

# It only turns a hang into a failure.
PATIENCE_MS = 90_000
expect.set_options(timeout=PATIENCE_MS)

LEVELS = {"error", "warning"}
# Chromium logs each response that is not a success.
REFUSAL = re.compile(r"Failed to load resource: (?:the server .* status of (\d+)|net::ERR_)")

ENDED = "(dialog) => !dialog.open || dialog.querySelector('[role=alert] > *') !== null"


@contextmanager
def chromium() -> Iterator[Browser]:
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@dataclass
class Console:
    page: Page
    server: Server
    # The statuses that the test provokes; 0 is no response.
    refusals: set[int] = field(default_factory=set)

    @property
    def token(self) -> str:
        return (self.server.data_dir / "admin-token").read_text().strip()

    @property
    def dialog(self) -> Locator:
        return self.page.get_by_role("dialog")

    @property
    def reply(self) -> Locator:
        return self.page.get_by_role("article", name="Reply").last

    def card(self, title: str) -> Locator:
        return self.page.get_by_role("region", name=title, exact=True)

    def row(self, text: str) -> Locator:
        return self.page.get_by_role("row").filter(has_text=text)

    def field(self, label: str) -> Locator:
        """In the dialog, if one is open."""
        within = self.dialog if self.dialog.count() else self.page
        return within.get_by_label(label, exact=True).and_(within.locator("input,select,textarea"))

    def press(self, name: str) -> None:
        self.page.get_by_role("button", name=name, exact=True).last.click()

    def submit(self, verb: str, fields: dict[str, str] | None = None) -> None:
        """Fills in the dialog, and waits until the server has taken it."""
        form = self.dialog.element_handle()
        for label, text in (fields or {}).items():
            self.field(label).fill(text)
        self.dialog.get_by_role("button", name=verb, exact=True).click()
        self.page.wait_for_function(ENDED, arg=form)
        assert form.is_hidden(), form.inner_text()

    def go(self, section: str) -> None:
        self.page.get_by_role("navigation").get_by_role("link", name=section).click()
        expect(self.page).to_have_title(f"{section} · Sconce")

    def sign_in(self, section: str) -> None:
        self.go(section)
        self.field("Admin token").fill(self.token)
        self.page.keyboard.press("Enter")
        expect(self.page.get_by_role("heading", level=1)).to_have_text(section)

    def say(self, text: str, model: str = "actor") -> None:
        self.field("Model").select_option(model)
        self.field("Message").fill(text)
        self.press("Send")

    def drop(self, *files: Path) -> None:
        """As from a file manager."""
        self.page.locator(".drop-zone").wait_for()
        box = self.page.locator(".drop-zone").bounding_box()
        assert box
        data = {"items": [], "files": [str(file) for file in files], "dragOperationsMask": 1}
        session = self.page.context.new_cdp_session(self.page)
        for kind in ["dragEnter", "dragOver", "drop"]:
            event = {"type": kind, "x": box["x"] + 20, "y": box["y"] + 20, "data": data}
            session.send("Input.dispatchDragEvent", event)


@contextmanager
def opened(browser: Browser, server: Server, root: str = "", **context: Any) -> Iterator[Console]:
    """Fails if the console logs an error, or requests anything that is not below `root`."""
    root = root or server.url
    with browser.new_context(**context) as window:
        window.set_default_timeout(PATIENCE_MS)
        console = Console(window.new_page(), server)
        errors, urls = [], []
        console.page.on("pageerror", lambda error: errors.append(str(error)))
        console.page.on("console", lambda line: line.type in LEVELS and errors.append(line.text))
        console.page.on("request", lambda request: urls.append(request.url))
        console.page.goto(f"{root}/console")
        yield console

    def is_provoked(error: str) -> bool:
        refusal = REFUSAL.match(error)
        return bool(refusal and int(refusal[1] or 0) in console.refusals)

    faults = [text for text in errors if not is_provoked(text)]
    faults += [url for url in urls if not url.startswith((f"{root}/", "data:"))]
    faults += [url for url in urls if console.token in url or "sk-sconce-" in url]
    assert not faults, faults


def plugin_file(folder: Path, built_in: str, **manifest: Any) -> Path:
    """A built-in plugin's code under another manifest."""
    section = custom_section(SECTION, json.dumps(manifest).encode())
    path = folder / f"{manifest['name']}-{len(list(folder.iterdir()))}.wasm"
    path.write_bytes(built_in_code(built_in) + section)
    return path
