"""Reads the words of a command that may name a file which it uses.

What a command only prints, removes or excludes is not among them, and neither is a sentence.
"""

import fnmatch
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, pairwise

_SEPARATORS = frozenset((";", "&", "&&", "|", "||", "(", ")", "`", "\n"))
_QUOTED = re.compile(r""""((?:[^"\\]|\\.)*+)"|'([^'\n]*+)'|\\([ "'])""", re.DOTALL)
_TOKEN = re.compile(
    r"""#[^\n]*|\d?>&\d|(&&|\|\||>>|[;&|()`<>\n]"""
    r"""|(?:"(?:[^"\\]|\\.)*+"|'[^'\n]*+'|\\[ "']|[^\s;&|()`<>"'])++)""",
    re.DOTALL,
)
_PRINTED_DOCUMENT = re.compile(
    r"""^[ \t]*+cat(?: >&2)? ?<<-? ?["']?(\w++)["']?(?: >&2)?\n.*?(?:^\t*+\1$|\Z)""",
    re.DOTALL | re.MULTILINE,
)
_SUBSTITUTION = re.compile(r"(?:\$\(|`)([^()`]*)")
_BETWEEN_WORDS = re.compile(r"""[\s;:=,"'\\<>()|&`]+|(?<!\S)-(?:include|[IL])""")
_BEFORE_PROGRAM = frozenset(("if", "then", "else", "do", "{", "!"))
_PRINTS = re.compile(r"@?(echo|echo_append|cmake_echo_color|printf|write-host)", re.IGNORECASE)
_USES_NOTHING = re.compile(r"[@-]?(rm|rmdir|remove|remove_directory|del|rem|::)", re.IGNORECASE)
_EXCLUDES = re.compile(r"--(?:exclude|exclude-dir|ignore|ignore-glob|deselect)(?:=(.*))?")
_SETTING = re.compile(r"\A(?!--(?:exclude|ignore))[\w-]+=")
_ENGLISH = re.compile(
    r"(?<!\S)(the|is|are|was|be|no|not|never|any|you|your|this|that|please|must|should|see|with"
    r"|without|of|to|and|or|missing|found|failed)(?!\S)",
    re.IGNORECASE,
)
_SHELL_SIGN = re.compile(r"[|&<>=]|(?<!\S)--?\w")
_DEEPEST = 4


@dataclass(frozen=True)
class CopyPatternFilter:
    """The regular expressions that limit what a command takes from a directory that it names."""

    excluded: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    """If there are any, a file has to match one."""

    def keeps(self, path: str, *, is_dir: bool) -> bool:
        """Return whether the command takes this entry of the directory."""

        def matches(patterns: Sequence[str]) -> bool:
            return any(re.search(pattern, f"/{path}") for pattern in patterns)

        return not matches(self.excluded) and (is_dir or not self.only or matches(self.only))


@dataclass(frozen=True)
class FileReference:
    """A word that may be a path, the end of one, or a pattern."""

    text: str
    filter: CopyPatternFilter = CopyPatternFilter()
    is_deep: bool = False
    """If true, a pattern holds for the directories below too."""
    is_run: bool = True
    """If true, it may be meant from the working directory of a test."""
    variable: str = ""
    """The word is assigned to this CMake variable."""


def as_regex(glob: str) -> str:
    """Return an expression that finds the paths whose last parts match the pattern."""
    return "/" + fnmatch.translate(glob.removeprefix("./").strip("/"))


def in_script(text: str, depth: int = 0) -> Iterator[FileReference]:
    """Yield the names in the text of a shell script."""
    text = _PRINTED_DOCUMENT.sub("", text.replace("\r\n", "\n")).replace("\\\n", " ")
    tokens = filter(None, _TOKEN.findall(text))
    words = [_QUOTED.sub(lambda part: "".join(part.groups("")), token) for token in tokens]
    return in_commands(words, depth + 1)


def in_commands(words: Sequence[str], depth: int = 0) -> Iterator[FileReference]:
    """Yield the names in commands that are already split into words and operators."""
    command: list[str] = []
    for word in (*words, ";"):
        if word in _SEPARATORS:
            yield from _in_command(command, depth, is_read=word in ("|", ")", "`"))
            command = []
        else:
            command.append(word)


def in_arguments(words: Sequence[str], depth: int = 0) -> Iterator[FileReference]:
    """Yield the names among a program's arguments, each with what its options exclude."""
    used, excluded = [], []
    for earlier, before, word in zip(["", "", *words], ["", *words], words, strict=False):
        is_negated = earlier in ("!", "-not") and before in ("-name", "-path")
        if option := _EXCLUDES.fullmatch(word):
            excluded += [option[1].strip("\"'")] if option[1] else []
        elif is_negated or (_EXCLUDES.fullmatch(before) and "=" not in before):
            excluded.append(word)
        else:
            used.append((word, before in ("-c", "-ec", "/c", "/C")))
    only = CopyPatternFilter(excluded=tuple(map(as_regex, excluded)))
    for word, is_script in used:
        names = _in_word(word, depth, is_script=is_script)
        yield from (replace(name, filter=only) for name in names) if excluded else names


def _in_command(words: Sequence[str], depth: int, *, is_read: bool) -> Iterator[FileReference]:
    """Yield the names in one command. `is_read` says that another command reads its output."""
    words = [*dropwhile(_BEFORE_PROGRAM.__contains__, words)]
    program, *arguments = (words[2:] if words[1:2] == ["-E"] else words) or [""]
    written = [word for before, word in pairwise(words) if before in (">", ">>")]
    is_read = is_read or any(not re.search(r"ignore$|^/dev/", file) for file in written)
    is_prose = _PRINTS.fullmatch(program) and (not is_read or _ENGLISH.search(" ".join(arguments)))
    if is_prose or _USES_NOTHING.fullmatch(program):
        for word in arguments:
            yield from _in_substitutions(word, depth)
    else:
        yield from in_arguments(words, depth)


def _in_word(word: str, depth: int, *, is_script: bool) -> Iterator[FileReference]:
    """Yield the names in one argument, which may itself be a script or a list."""
    if not re.search(r"\s", word) or depth > _DEEPEST:
        yield from map(FileReference, filter(None, {word, *_BETWEEN_WORDS.split(word)}))
    elif is_script:
        yield from in_script(word, depth)
    else:
        # A file's name may have spaces in it.
        values = [_SETTING.sub("", piece) for piece in word.split(";")]
        yield from map(FileReference, {word, *values})
        for value in values:
            is_sentence = _ENGLISH.search(value) and not _SHELL_SIGN.search(value)
            yield from (_in_substitutions if is_sentence else in_script)(value, depth)


def _in_substitutions(word: str, depth: int) -> Iterator[FileReference]:
    """Yield the names in the commands that a word runs with `$(...)` or backquotes."""
    for command in _SUBSTITUTION.findall(word):
        yield from in_script(f"{command})", depth)
