"""Times the writing, opening and searching of the page, beside junit2html on the same results.

Each writer has a new process, so imports count, and starts with its results in memory. junit2html
has no search, and so gets the browser's own. It knows nothing of causes or of past nights.
"""

import argparse
import multiprocessing
import shutil
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

from playwright.sync_api import Browser, Error, sync_playwright

from benchmarks.nights import Shape, made_up
from benchmarks.timing import settle
from harness.report.junit.write import write_junit

SHAPES = {
    "tiny": Shape(cells=4, cases=50, failures=4),
    "medium": Shape(cells=20, cases=2500, failures=50),
    "large": Shape(cells=200, cases=2500, failures=100),
    "one-cell": Shape(cells=1, cases=500_000, failures=100),
    "red": Shape(cells=200, cases=2500, failures=100_000),
}
# At 500,000 results it takes minutes and over 1 GB, so it gets those only when they are named.
PEERS_SHAPES = ("tiny", "medium")
PATIENCE = 60_000
PAINTED = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
DRAWN = "#view[aria-busy=false]"


def page_writer(module: ModuleType, shape: Shape, path: Path) -> Callable[[], object]:
    return partial(module.write_html_report, *made_up(shape), path)


def peer_writer(module: ModuleType, shape: Shape, path: Path) -> Callable[[], object]:
    write_junit(made_up(shape)[0], path.with_suffix(".xml"))
    report = module.Junit(str(path.with_suffix(".xml")))
    return lambda: path.write_text(report.html(), "utf-8")


WRITERS = {
    "harness": ("harness.report.html.write", page_writer),
    "junit2html": ("junit2htmlreport.parser", peer_writer),
}


def written(writer: str, shape: Shape, path: Path, weigh: bool) -> float:
    """The seconds that it takes; or with `weigh`, which slows it, the most MB that it adds."""
    name, prepare = WRITERS[writer]
    started = time.perf_counter()
    module = import_module(name)
    importing = time.perf_counter() - started
    write = prepare(module, shape, path)
    if weigh:
        tracemalloc.start()
    started = time.perf_counter()
    write()
    seconds = importing + time.perf_counter() - started
    return tracemalloc.get_traced_memory()[1] / 1e6 if weigh else seconds


def in_new_process(writer: str, shape: Shape, path: Path, *, weigh: bool = False) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(written, writer, shape, path, weigh).result()


def read(browser: Browser, writer: str, path: Path, wanted: str) -> tuple[float, float]:
    """The seconds until it is painted, and then until a case is found."""
    with browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE)
        started = time.perf_counter()
        try:
            page.goto(path.as_uri())
        except Error:
            return float("inf"), float("inf")
        if writer == "harness":
            page.wait_for_selector(DRAWN)
        page.evaluate(PAINTED)
        opened = time.perf_counter()
        if writer == "harness":
            page.fill("nav input", wanted)
            page.wait_for_selector(f"{DRAWN} .filters")
        else:
            assert page.evaluate("text => window.find(text)", wanted)
        page.evaluate(PAINTED)
        return opened - started, time.perf_counter() - opened


def measured(browser: Browser, writer: str, shape: Shape, path: Path, rounds: int) -> list[float]:
    write = statistics.median(in_new_process(writer, shape, path) for _ in range(rounds))
    memory = in_new_process(writer, shape, path, weigh=True)
    wanted = f"HandlesShape/{shape.cases - 1}"
    reads = [read(browser, writer, path, wanted)]
    if reads[0][0] < float("inf"):
        reads += [read(browser, writer, path, wanted) for _ in range(rounds - 1)]
    opened, searched = map(statistics.median, zip(*reads, strict=True))
    return [write, memory, path.stat().st_size / 1e6, opened, searched]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shape", action="append", choices=SHAPES)
    parser.add_argument("--alone", action="store_true", help="leave junit2html out")
    arguments = parser.parse_args()
    settle(2)
    headings = ("write, s", "memory, MB", "size, MB", "open, s", "search, s")
    print(" " * 22 + "".join(f"{heading:>12}" for heading in headings))
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name in arguments.shape or SHAPES:
            alone = arguments.alone or not (arguments.shape or name in PEERS_SHAPES)
            rows = {
                w: measured(
                    browser, w, SHAPES[name], Path(directory, f"{w}.html"), arguments.rounds
                )
                for w in (["harness"] if alone else WRITERS)
            }
            if not alone:
                rows["ratio"] = [ours / theirs for ours, theirs in zip(*rows.values(), strict=True)]
            for label, row in rows.items():
                print(f"{name:10}{label:12}" + "".join(f"{v:12.3f}" for v in row), flush=True)


if __name__ == "__main__":
    main()
