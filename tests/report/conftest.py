import shutil

import pytest

from harness.report.html.write import write_html_report


@pytest.fixture(scope="module")
def chromium():
    """For one module, since Playwright keeps an event loop running on the tests' thread."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def browse(chromium):
    """Opens a file. Any error, refusal by its policy or request for another file fails the test."""
    contexts, troubles = [], []

    def open_file(path, hash="", **options):
        contexts.append(chromium.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", troubles.append)
        page.on("console", lambda message: troubles.append(message.text))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        own = (path.parent.as_uri(), "data:")
        page.on("request", lambda asked: asked.url.startswith(own) or troubles.append(asked.url))
        page.goto(path.as_uri() + hash)
        if options.get("java_script_enabled", True):
            page.wait_for_selector("#view[aria-busy=false]")
        return page

    yield open_file
    for context in contexts:
        context.close()
    assert not troubles


@pytest.fixture
def page_of(browse, tmp_path):
    def open_run(run, hash="", past=(), **options):
        write_html_report(run, past, tmp_path / "index.html")
        return browse(tmp_path / "index.html", hash, **options)

    return open_run
