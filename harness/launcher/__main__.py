"""Start the launcher from its path, in an interpreter that has no site-packages."""

import os
import sys

if __name__ == "__main__":
    # The real `harness/__init__.py` imports `typing`, which takes longer than a reuse does.
    package = sys.modules["harness"] = type(sys)("harness")
    package.__path__ = [os.path.dirname(os.path.dirname(__file__))]

    from harness.launcher.batch import BATCH_FLAG, restore_batch
    from harness.launcher.main import main

    try:
        code = restore_batch(sys.argv[2]) if sys.argv[1:2] == [BATCH_FLAG] else main(sys.argv[1:])
    except KeyboardInterrupt:
        code = 130
    # Tearing the interpreter down would add a tenth to the time of a reuse.
    os._exit(code)
