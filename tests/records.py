"""Runs that never took place, for the tests of what reads them."""

from harness.model.results import (
    CaseResult,
    CellResult,
    CellStatus,
    Run,
    SourceRevision,
    Toolchain,
    Verdict,
)


def case(name, verdict="passed", message="", binary="test_ir", **more):
    return CaseResult(binary=binary, case=name, verdict=Verdict(verdict), message=message, **more)


def cell(id, *tests, status=None, **more):
    compiler, std, backend = id.split("-", 2)
    fields = {
        "axes": {"compiler": compiler, "std": int(std.removeprefix("cxx")), "backend": backend},
        "toolchain": Toolchain(compiler=compiler.rstrip("0123456789"), version="13.2.0"),
    }
    status = status or ("failed" if any(test.is_red for test in tests) else "passed")
    return CellResult(id=id, status=CellStatus(status), tests=tests, **fields | more)


def run_of(*cells, **more):
    fields = {
        "folder": "reports/latest",
        "source": SourceRevision(path="/src/fuser", commit="0123456789abcdef", dirty=False),
        "command": ("harness", "run", "matrix.toml"),
        "started": 1_800_000_000.0,
        "seconds": 90.0,
        "strict": False,
        "build_only": False,
        "narrowed": False,
        "shard": None,
        "exit_code": int(any(each.status.endswith("failed") for each in cells)),
        "errors": (),
        "changes": None,
        "fail_on_new": False,
    }
    return Run(cells=cells, **fields | more)
