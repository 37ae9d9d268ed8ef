"""What may count as a pass, and so put the blame on a commit, a version or a file."""

import random
from itertools import islice

import pytest

from faulty import GCC, SOUND, finding, lone, red_run
from harness.model.results import CellStatus
from harness.triage.bisect.search import BAD, GOOD, OTHER, UNKNOWN
from harness.triage.confirm import judge_turns
from harness.triage.experiments.compile_command import CompileCommand
from harness.triage.experiments.experiment import ExperimentResult
from harness.triage.experiments.failed_steps import BuildStepResult
from harness.triage.matchers import BuildErrorMatcher
from support import commit, needs_linux, write


def missing(symbol):
    return f"undefined reference to {symbol}"


@pytest.mark.parametrize(
    ("symbols", "more", "verdict"),
    [
        (["ours", "theirs"], "", BAD),
        (["theirs"], "", GOOD),
        (["ours_v2"], "", OTHER),
        (["theirs", "ours_v2"], "", OTHER),
        (["theirs"], "\nnote: too many errors emitted, stopping now", OTHER),
    ],
)
def test_a_link_that_fails_is_good_only_with_the_symbols_of_another_failure(symbols, more, verdict):
    matcher = BuildErrorMatcher(
        outputs=frozenset({"t"}),
        is_crash=False,
        wordings=frozenset({("t.cpp", missing("ours"))}),
        locations=frozenset(),
        other_symbols=frozenset({missing("theirs")}),
    )
    text = "\n".join(f"t.cpp:(.text+0x5): {missing(each)}" for each in symbols) + more
    jobs = (BuildStepResult(output="t", code=1, text=text),)
    assert matcher.judge(ExperimentResult(status=CellStatus.BUILD_FAILED, jobs=jobs)) is verdict


def test_the_commit_that_broke_a_link_is_blamed_and_not_one_that_misses_more(tmp_path, gcc):
    source, commits = lone(tmp_path / "p", SOUND), []
    for body in ("x", "old()", "added() + old()"):
        write(source / "src/fault.cpp", f"int old(), added();\nint f(int x) {{ return {body}; }}\n")
        commits.append(commit(source))
    found = finding(red_run(tmp_path, source, *GCC).directory, "--good", commits[0])
    assert found["first_bad_commit"] == commits[1] and "Its parent passes" in found["evidence"]


@pytest.mark.parametrize(
    ("program", "flags", "lenient"),
    [
        ("nvcc", "-Xptxas=-v -Xptxas=--warning-as-error -O2", "-Xptxas=-v -O2"),
        ("nvcc", "-Xptxas -Werror -O2", "-O2"),
        ("nvcc", "-Xptxas -warn-double-usage,-Werror", "-Xptxas -warn-double-usage"),
        ("nvcc", "--ptxas-options=-Werror,-v,--warning-as-error,-O1", "--ptxas-options=-v,-O1"),
        ("nvcc", "-Xptxas '-v -Werror' -Xnvlink -Werror", "-Xptxas -v"),
        ("nvcc", "-Xcudafe --promote_warnings --diag-error 177,550 -g", "-g"),
        ("nvcc", "-Werror all-warnings -Xcompiler=-Wall,-Werror", "-Xcompiler=-Wall"),
        ("nvcc", "-Xcompiler -Werror=shadow -g", "-Xcompiler -Wno-error -g"),
        ("clang++", "-Xcuda-ptxas -Werror -Werror", "-Wno-error"),
    ],
)
def test_no_tool_is_left_treating_warnings_as_errors(program, flags, lenient):
    command = CompileCommand.parse(f"{program} {flags} -c k.cu", "k.cu", [program])
    assert command.lenient().flags == tuple(lenient.split())


def equal_builds(chance, rate, runs_per_seed):
    """Turns of two builds that both fail in the same seconds of the clock."""
    clock, fails = chance.random(), chance.random() < rate
    while True:
        turn = []
        for _ in range(2):
            clock += chance.uniform(0.5, 1.5) / runs_per_seed
            if clock >= 1:
                clock, fails = clock % 1, chance.random() < rate
            turn.append(BAD if fails else GOOD)
        yield tuple(turn)


@pytest.mark.parametrize("is_intermittent", [False, True])
@pytest.mark.parametrize("runs_per_seed", [0.2, 1, 20])
def test_luck_seldom_confirms_a_pass(is_intermittent, runs_per_seed):
    chance, rates = random.Random(1), [0.1, 0.33, 0.5, 0.75] * 1000
    turns = (islice(equal_builds(chance, rate, runs_per_seed), 100) for rate in rates)
    verdicts = [judge_turns(each, is_intermittent=is_intermittent) for each in turns]
    assert verdicts.count(GOOD) <= len(rates) / 1000


def test_the_turns_that_confirm_a_pass():
    apart, idle = [(BAD, GOOD)], [(GOOD, GOOD)]
    steady = (apart * 5, apart * 4, idle + apart * 5, [*apart * 4, (BAD, BAD)], [(BAD, OTHER)])
    verdicts = [judge_turns(each, is_intermittent=False) for each in steady]
    assert verdicts == [GOOD, UNKNOWN, UNKNOWN, BAD, UNKNOWN]
    verdicts = [judge_turns((idle + apart) * n, is_intermittent=True) for n in (9, 10)]
    assert verdicts == [UNKNOWN, GOOD]


def faulty_then_idle(tmp_path, body, *, starts_sound):
    """Commits of which the second at the latest has the fault. The last two change a README."""
    source = lone(tmp_path / "p", SOUND)
    commits = [commit(source)] if starts_sound else []
    headers = "#include <cstdio>\n#include <cstdlib>\n#include <ctime>\n#include <unistd.h>\n"
    write(source / "src/fault.cpp", f"{headers}int f(int x) {{ {body} }}\n")
    for number in range(3):
        write(source / "README", str(number))
        commits.append(commit(source))
    return source, commits


def passes_if(tmp_path, condition):
    counts = f'FILE* file = fopen("{tmp_path}/runs", "a"); fputc(0, file); long runs = ftell(file);'
    return f"{counts} return x + !({condition});"


def test_a_streak_of_lucky_passes_blames_no_commit(tmp_path, gcc):
    """After the run and ten reruns, a faulty commit passes its probe and every repeat of that."""
    body = passes_if(tmp_path, "runs >= 12 && runs <= 17")
    source, commits = faulty_then_idle(tmp_path, body, starts_sound=False)
    found = finding(red_run(tmp_path, source, *GCC).directory, "--good", commits[1])
    assert (found["kind"], found["first_bad_commit"], found["file"]) == ("flaky", None, None)
    assert "passed at first, and fails when it is run again" in found["evidence"]


@pytest.mark.slow
def test_one_pass_of_a_slow_case_does_not_move_the_blame(tmp_path, gcc):
    body = "usleep(2500000); " + passes_if(tmp_path, "runs == 7")
    source, commits = faulty_then_idle(tmp_path, body, starts_sound=True)
    found = finding(red_run(tmp_path, source, *GCC).directory, "--good", commits[0])
    assert (found["kind"], found["first_bad_commit"]) == ("flaky", commits[1])


@pytest.mark.slow
@pytest.mark.parametrize("starts_sound", [False, True])
def test_a_case_that_the_clock_seeds_is_traced_to_its_own_commit(tmp_path, gcc, starts_sound):
    first = f'!access("{tmp_path}/first", F_OK)'
    body = f"srand(time(nullptr)); return x + ({first} || rand() % 2);"
    source, commits = faulty_then_idle(tmp_path, body, starts_sound=starts_sound)
    marker = write(tmp_path / "first", "")
    directory = red_run(tmp_path, source, *GCC).directory
    marker.unlink()
    found = finding(directory, "--good", commits[0])
    assert found["first_bad_commit"] == (commits[1] if starts_sound else None)


@needs_linux("CUDA")
@pytest.mark.parametrize(
    "fault",
    [
        "int f(int) { return y; }\n",
        pytest.param("#include <absent.h>\n", marks=pytest.mark.slow),
        pytest.param("int g();\nint f(int) { return g(); }\n", marks=pytest.mark.slow),
    ],
    ids=["compile", "header", "link"],
)
def test_a_release_that_reads_the_headers_of_another_gives_no_answer(tmp_path, gcc, fault):
    headers = write(tmp_path / "old toolkit/cuda.h", "#define CUDA_VERSION 11080\n").parent
    lists = f'find_package(CUDAToolkit)\ntarget_include_directories(parts PRIVATE "{headers}")'
    source = lone(tmp_path / "p", f"#include <cuda.h>\n{fault}", cmake=lists)
    found = finding(red_run(tmp_path, source, *GCC, "--backend", "cuda-sm90").directory)
    assert f"the build reads the headers of CUDA 11.8 in {headers}," in found["evidence"]
    others = found["evidence"].partition("Among other releases")[2]
    assert "fails" not in others and others.count("gives no answer") <= 1
