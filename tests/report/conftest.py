import shutil
from contextlib import ExitStack

import pytest

from harness.report.html.write import write_html_report


@pytest.fixture(scope="module")
def chromium():
    """For one module, since Playwright keeps an event loop running on the tests' thread."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-software-rasterizer"]
        )


@pytest.fixture(scope="module")
def tab(chromium):
    """Shared, since a new window costs more than most tests. The page stores nothing in it."""
    return chromium.new_page()


@pytest.fixture
def browse(chromium, tab):
    """Opens a file. Any error, refusal by its policy or request for another file fails the test.

    The file replaces the one before it. With options, it gets a browser context of its own.
    """
    opened, troubles = ExitStack(), []

    def open_file(path, hash="", permissions=(), **options):
        opened.close()
        page = opened.enter_context(chromium.new_page(**options)) if options else tab
        if permissions:
            page.context.grant_permissions(permissions)
            opened.callback(page.context.clear_permissions)
        own = (path.parent.as_uri(), "data:")
        listeners = {
            "pageerror": lambda error: troubles.append(error),
            "console": lambda message: troubles.append(message.text),
            "dialog": lambda dialog: (troubles.append(dialog.message), dialog.dismiss()),
            "request": lambda asked: asked.url.startswith(own) or troubles.append(asked.url),
        }
        for event, listener in listeners.items():
            page.on(event, listener)
            opened.callback(page.remove_listener, event, listener)
        if page is tab:
            opened.callback(tab.goto, "about:blank")
        page.goto(path.as_uri() + hash)
        if options.get("java_script_enabled", True):
            page.wait_for_selector("#view[aria-busy=false]")
        return page

    with opened:
        yield open_file
    assert not troubles


@pytest.fixture
def page_of(browse, tmp_path):
    def open_run(run, hash="", past=(), **options):
        write_html_report(run, past, tmp_path / "index.html")
        return browse(tmp_path / "index.html", hash, **options)

    return open_run
