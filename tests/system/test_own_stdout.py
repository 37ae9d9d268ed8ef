import subprocess
import sys

from harness.system.files import real

SAYS = "from harness.system.own_stdout import *; print(*files_being_written(), sep='\\n')"


def test_a_redirected_stream_is_known_by_its_file(tmp_path):
    with (tmp_path / "log").open("w") as log:
        said = subprocess.check_output([sys.executable, "-c", SAYS], stderr=log, text=True)
    assert str(real(tmp_path / "log")) in said.splitlines()
