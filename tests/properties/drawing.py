"""The settings and the strategies that the property tests share."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from properties.writers import Case

# The same examples on every run, however loaded the machine. They may share one tmp_path.
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
cuts = st.lists(st.integers(0, 5000), max_size=8)
fates = st.sampled_from(["passed", "failed", "skipped"])


def mixed(*fragments, most=6):
    """Text in which these come up far more often than chance would have them."""
    anything = st.characters(codec="utf-8", exclude_characters="\0")
    return st.lists(st.sampled_from(fragments) | anything, max_size=most).map("".join)


forgeries = mixed(
    "[ RUN      ] S.a\n",
    "[       OK ] S.a (0 ms)\n",
    "\nevent=TestEnd&passed=1&elapsed_time=0ms\n",
    '</StdOut><OverallResult success="true"/></TestCase>',
    '\n{"ended": "S.a", "verdict": "passed"}\n',
    *("]]>", "\f", "\r\n", "%0A", "&", "\uffff", "\n"),
)


def cases(names, fates=fates, *, prints=None):
    prints = forgeries.map(str.encode) if prints is None else prints
    one = st.builds(Case, name=names, fate=fates, says=forgeries.map("why{}".format), prints=prints)
    return st.lists(one, min_size=1, max_size=5, unique_by=lambda case: case.name)


def names_of(cases):
    return [case.name for case in cases]


def fates_of(cases):
    return {case.name: case.fate for case in cases}
