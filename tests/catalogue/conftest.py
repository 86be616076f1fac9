import shutil

import pytest
from playwright.sync_api import expect, sync_playwright


@pytest.fixture(scope="module")
def tab():
    """One tab serves all the tests of a module, since a new one costs a second."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium: see docs/development.md")
    with sync_playwright() as playwright:
        # It can find no host by name, so nothing leaves this machine, whatever a page asks for.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        tab = playwright.chromium.launch(executable_path=chromium, args=[offline, "--disable-gpu"]).new_page()
        tab.faults, tab.asked = [], []
        tab.on("console", lambda message: tab.faults.append(message.text))
        tab.on("pageerror", lambda error: tab.faults.append(error))
        tab.on("request", lambda request: tab.asked.append(request.url))
        expect.set_options(timeout=60_000)
        yield tab
