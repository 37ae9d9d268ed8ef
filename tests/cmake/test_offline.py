"""With --offline, no way of downloading reaches a server, and the cell says what it needed."""

import shutil
import socket

import pytest

from quick import bare_project
from support import commit, git, needs_posix, run, write

pytestmark = needs_posix("a shell for the project's commands")

PASSES = "\nadd_test(NAME t COMMAND true)\n"
NO_STEPS = 'CONFIGURE_COMMAND "" BUILD_COMMAND "" INSTALL_COMMAND ""'


@pytest.fixture
def silent_port():
    """The address of a port that only queues connections. None may have come by the end."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def offline(tmp_path, body, **env):
    source = bare_project(tmp_path / "source", body + PASSES)
    return run(tmp_path, "--source", source, "--offline", **env)


@pytest.mark.parametrize(
    ("body", "stage", "named"),
    [
        ("file(DOWNLOAD http://@/a.txt a.txt)", "configure", "http://@/a.txt"),
        ("set(v 2)\nfile(DOWNLOAD https://@/v${v} a STATUS s)", "configure", "https://@/v2"),
        ("execute_process(COMMAND git clone -q http://@/a.git)", "configure", "http://@/a.git."),
        ("execute_process(COMMAND git clone -q git://@/a.git)", "configure", "git://@/a.git"),
        ("execute_process(COMMAND git clone ssh://@/a.git)", "configure", "127.0.0.1:/a.git"),
        (f"ExternalProject_Add(a URL https://@/a.zip {NO_STEPS})", "build", "https://@/a.zip"),
        (f"ExternalProject_Add(a GIT_REPOSITORY https://@/a {NO_STEPS})", "build", "https://@/a"),
        (
            'file(WRITE get.cmake "file(DOWNLOAD http://@/late late)")\n'
            "add_custom_target(a ALL ${CMAKE_COMMAND} -P ${CMAKE_SOURCE_DIR}/get.cmake)",
            "build",
            "http://@/late",
        ),
    ],
)
def test_a_download_is_refused_and_named(tmp_path, silent_port, body, stage, named):
    body = "include(ExternalProject)\n" + body.replace("@", silent_port)
    result = offline(tmp_path, body, no_proxy="*", NO_PROXY="127.0.0.1")
    assert (result.code, result.cell["status"]) == (3, "unavailable"), result.output
    assert named.replace("@", silent_port) in result.cell["reason"]
    assert result.cell["log"].endswith(f"{stage}.log")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_users_own_proxies_are_not_asked_and_no_secret_is_shown(tmp_path, silent_port):
    write(tmp_path / "home/.curlrc", f"proxy = {silent_port}")
    write(tmp_path / "gitconfig", f'[http "http://{silent_port}"]\nproxy = {silent_port}')
    body = f"""
        execute_process(COMMAND curl -s "https://me:sesame@{silent_port}/a?ticket=opens")
        execute_process(COMMAND git ls-remote http://{silent_port}/b ERROR_QUIET)
    """
    theirs = {"CURL_HOME": tmp_path / "home", "GIT_CONFIG_GLOBAL": tmp_path / "gitconfig"}
    reason = offline(tmp_path, body, https_proxy=silent_port, **theirs).cell["reason"]
    assert f"https://{silent_port}/a" in reason and f"http://{silent_port}/b" in reason
    assert "sesame" not in reason and "opens" not in reason


@pytest.mark.skipif(not shutil.which("wget"), reason="needs wget")
def test_wget_is_refused_too(tmp_path, silent_port):
    cell = offline(tmp_path, f"execute_process(COMMAND wget http://{silent_port}/a)").cell
    assert f"downloads http://{silent_port}/a." in cell["reason"]


def test_local_files_are_no_downloads_and_tests_have_the_users_network(tmp_path, server):
    commit(origin := write(tmp_path / "origin/word", "here").parent)
    write(tmp_path / "served/page", "")
    write(tmp_path / "gitconfig", f'[url "{tmp_path}/"]\ninsteadOf = {server}/mirrored/')
    body = f"""
        include(ExternalProject)
        include(FetchContent)
        file(DOWNLOAD file://{origin}/word ${{CMAKE_BINARY_DIR}}/word)
        ExternalProject_Add(a GIT_REPOSITORY file://{origin} GIT_TAG HEAD {NO_STEPS})
        FetchContent_Declare(b GIT_REPOSITORY {server}/mirrored/origin GIT_TAG origin/HEAD)
        FetchContent_MakeAvailable(b)
        add_test(NAME got COMMAND test -s word -a -s a-prefix/src/a/word -a -s _deps/b-src/word)
        file(WRITE get.cmake "file(DOWNLOAD {server}/page page)")
        add_test(NAME asks COMMAND ${{CMAKE_COMMAND}} -P ${{CMAKE_SOURCE_DIR}}/get.cmake)
    """
    result = offline(tmp_path, body, GIT_CONFIG_GLOBAL=tmp_path / "gitconfig")
    assert result.cell["status"] == "passed", result.output
    assert (tmp_path / "requests").read_text() == "GET /page\n"


def test_a_submodule_that_is_not_there_yet_is_a_download(tmp_path, silent_port):
    body = (
        "execute_process(COMMAND git submodule update --init WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})"
    )
    source = bare_project(tmp_path / "source", body + PASSES)
    write(source / ".gitmodules", f'[submodule "a"]\npath = a\nurl = https://{silent_port}/a.git')
    head = commit(source)
    git(source, "update-index", "--add", "--cacheinfo", f"160000,{head},a")
    cell = run(tmp_path, "--source", source, "--offline").cell
    assert cell["status"] == "unavailable"
    assert f"https://{silent_port}/a.git" in cell["reason"]


def test_what_was_built_without_a_download_is_not_reused(tmp_path, server, matrix_file):
    write(tmp_path / "served/word", "downloaded")
    get = f"""
        file(DOWNLOAD {server}/word ${{CMAKE_BINARY_DIR}}/word)
        install(FILES ${{CMAKE_BINARY_DIR}}/word DESTINATION .)
    """
    pinned = commit(bare_project(tmp_path / "origin", get))
    source = bare_project(tmp_path / "source", "add_test(NAME t COMMAND test -s ${AT}/word)")
    text = f"[dependencies.a]\ngit = 'origin'\ncommit = '{pinned}'\nvariable = 'AT'"
    matrix = matrix_file(text, source)
    assert f"downloads {server}/word." in run(tmp_path, matrix, "--offline").cell["reason"]
    assert not (tmp_path / "requests").exists()
    assert run(tmp_path, matrix).cell["status"] == "passed"


def test_a_configure_that_read_the_refusing_proxy_is_not_reused(tmp_path):
    body = 'add_test(NAME plain COMMAND test "x$ENV{ftp_proxy}" = x)'
    assert offline(tmp_path, body).verdicts["plain", None] == "failed"
    assert run(tmp_path, "--source", tmp_path / "source").cell["status"] == "passed"
