"""Parses a compiler's command line, as far as is needed to reuse its object."""

import os

from harness.launcher.identity import digest
from harness.launcher.settings import GNU, MICROSOFT, CompilerLauncherSettings

# The compilers' manuals name these as the variables that affect compiling. A compiler's identity
# shows the effect of any other, but a nested build may change these for one command.
_VARIABLES = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "OBJC", "COMPILER_PATH"),
    *("GCC_", "SOURCE_DATE_EPOCH", "CCC_", "CLANG_", "SDKROOT", "DEVELOPER_DIR", "MACOSX_"),
    *("NVCC_", "CUDAFE_", "PTXAS_", "HIPCC_", "HIP_CLANG_", "HIP_DEVICE_LIB_", "_CL_", "INCLUDE"),
)
_FORMAT = "4"
"""This changes whenever scans or cached objects get other fields or another meaning."""
_OUTPUT_OPTIONS = ("-o", "-MF", "-MT", "-MQ")
_PREPROCESSOR_FLAGS = ("-D", "-U", "-I", "-isystem", "-iquote", "-idirafter")
_CLANG_CL_DEPFILE = "-clang:-MF"


class CompilerInvocation:
    """One command that compiles one source into one object."""

    def __init__(
        self, words: list[str], settings: CompilerLauncherSettings, dialect: str, compiler: str
    ) -> None:
        self.words, self.settings, self.dialect = words, settings, dialect
        self.preprocessor_flags = _PREPROCESSOR_FLAGS if dialect == GNU else ()
        """Cells may differ in these flags and still share an object."""
        self.directory = os.getcwd()
        self.flags: list[str] = []
        """These are the arguments that ask for no output. A pair such as `-D NAME` is one word."""
        self.output = self.depfile = ""
        self._parse()
        self.wrapper = settings.wrappers.get(words[0], [])
        self.preprocessed: list[bytes] = []
        """This has the output of each preprocessor pass, if this process has run them."""
        variables = (
            f"{n}={v}" for n, v in os.environ.items() if n.startswith(_VARIABLES) or n == "CL"
        )
        self.context = [_FORMAT, compiler, self.directory, *sorted(variables)]
        """This has the compiler, the working directory and the variables that count."""
        # The locale may decide how a source is read, which the preprocessor's output shows.
        locale = sorted(f"{n}={v}" for n, v in os.environ.items() if n.startswith(("LANG", "LC_")))
        self.name = digest([self.portable([*self.context, settings.top, *words]), locale])

    @classmethod
    def of(cls, words: list[str]) -> "CompilerInvocation | None":
        """Return the command, if a build has one of its own compilers make a plain object."""
        settings = CompilerLauncherSettings.inherited()
        if not (settings and (known := settings.compilers.get(os.path.realpath(words[0])))):
            return None
        command = cls(words, settings, *known)
        return command if command.output.endswith((".o", ".obj")) else None

    def portable(self, texts: list[str]) -> list[str]:
        """Return the texts with a placeholder for the cell's directory."""
        return [self.settings.portable(text) for text in texts]

    def absolute(self, path: str) -> str:
        return os.path.join(self.directory, path)

    def _parse(self) -> None:
        is_microsoft = self.dialect == MICROSOFT
        remaining = iter(self.words[1:])
        for word in remaining:
            if not is_microsoft and word in _OUTPUT_OPTIONS:
                value = next(remaining, "")
                self.output = value if word == "-o" else self.output
                self.depfile = value if word == "-MF" else self.depfile
            elif is_microsoft and word[1:3] == "Fo":
                self.output = word[3:]
            elif word.startswith(_CLANG_CL_DEPFILE):
                self.depfile = word.removeprefix(_CLANG_CL_DEPFILE)
            elif word in self.preprocessor_flags:
                self.flags.append(word + next(remaining, ""))
            elif not self._asks_for_output(word):
                self.flags.append(word)

    def _asks_for_output(self, word: str) -> bool:
        if self.dialect == MICROSOFT:
            return word[1:] in ("c", "showIncludes") or word.startswith("-clang:-M")
        return word in ("-c", "-MD", "-MMD", "-MP")
