from needs import NEEDS
from support import ROOT


def test_each_need_names_a_test_that_exists():
    for start in (start for _, *starts in NEEDS for start in starts):
        file, _, name = start.partition("::")
        assert f"def {name.partition('[')[0]}" in (ROOT / "tests" / file).read_text("utf-8"), start
