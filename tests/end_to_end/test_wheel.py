import subprocess
import sys

from support import FIXTURES, ROOT, environment, show


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    """PYTHONPATH puts the wheel before the checkout. All but ninja is this environment's."""
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, ROOT]
    subprocess.run([*install, "ninja"], check=True)
    options = {"cwd": tmp_path, "env": environment(PYTHONPATH=site), "check": True}
    where = [sys.executable, "-c", "import harness; print(harness.__file__)"]
    assert subprocess.run(where, capture_output=True, text=True, **options).stdout.startswith(
        str(site)
    )
    command = [site / "bin/harness", "run", "--source", FIXTURES / "calc", "--work", "work"]
    subprocess.run(command, **options)
    assert show(tmp_path / "reports/latest")["cells"][0]["status"] == "passed"
    (log,) = tmp_path.glob("reports/latest/logs/*/configure.log")
    assert f"-DCMAKE_MAKE_PROGRAM={site}/bin/ninja" in log.read_text()
