from harness.triage import signatures
from records import case


def crashed_after(*earlier, said=""):
    names = ":".join([*earlier, "Ir.Aborts"])
    output = f"Note: Google Test filter = {names}\n"
    output += "".join(f"[ RUN      ] {name}\nerror: of {name}\n" for name in earlier)
    return case("Ir.Aborts", "crashed", "SIGABRT", output=f"{output}[ RUN      ] Ir.Aborts\n{said}")


def test_a_silent_crash_is_the_same_in_any_batch():
    alone, in_a_batch = crashed_after(), crashed_after("Ir.Fails")
    assert signatures.error_messages(alone) == signatures.error_messages(in_a_batch) == []
    assert signatures.last_lines(alone) == signatures.last_lines(in_a_batch)


def test_a_crash_is_known_by_its_own_words():
    result = crashed_after("Ir.Fails", said="fatal: no root\n")
    assert signatures.error_messages(result) == ["fatal: no root"]
