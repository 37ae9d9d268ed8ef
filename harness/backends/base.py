"""What a backend declares: its spellings, architectures, CMake variables and signs of use."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class BackendAxis(NamedTuple):
    """An axis of the matrix that only one backend's cells have."""

    name: str
    backend_kind: str
    default: str
    noun: str
    """What messages call one of its values."""
    description: str
    examples: tuple[str, ...]
    is_sdk_version: bool = False
    """If true, a value is a version of the backend's SDK. If false, it is one of `examples`."""


class CMakeVariablePatterns(NamedTuple):
    """The patterns that recognise a project's own CMake variable for one setting."""

    cmake: str
    """CMake's own variable for the setting."""
    uses: str
    """Matches a command that uses a variable for the setting, up to that variable."""
    names: str
    values: str


class DeviceCompilerDriver(NamedTuple):
    """A device compiler that runs the host's compiler, and has flags of its own."""

    name: str
    warnings_as_errors: str
    """Matches its own flags that make errors of warnings, in flags that are joined by NUL."""
    device_flags: Mapping[str, str]
    """For a flag that reaches only the host's compiler, the flag that does the same on a device."""
    host_prefix: str
    """The flag that passes the next flag on to the host's compiler."""
    device_only: str
    """The flag that makes it stop after the device code."""


class Backend:
    """The declaration of a backend. A subclass sets the attributes that apply to it.

    The methods suit a backend that has no architectures, or whose architectures match by name.
    """

    kind: str
    """The first word of its values on the backend axis."""
    title: str
    toolchain = ""
    """Its `BackendToolchain` as `module:Class`, which is imported when a cell first needs it."""
    has_device_code = True

    # How matrix files spell it.
    examples: tuple[str, ...]
    """Values of the backend axis. Messages suggest the first."""
    axes: tuple[BackendAxis, ...] = ()
    architecture_prefix = ""
    """The letters that begin the name of each architecture. Empty if it has no architectures."""
    architecture_number = r"\d+"
    """Matches the rest of an architecture's name."""
    runner_system = "linux"
    """The system on which a CI service builds its cells, unless a rule says otherwise."""
    native = ""
    """The value that stands for this host's devices, if there is one."""
    is_set_up_by_init = False
    """Whether `harness init` writes cells and rules for a project that uses it."""

    # How CMake projects build for it.
    language = ""
    """The CMake language of its sources, if they have one of their own."""
    source_suffixes: tuple[str, ...] = ()
    uses_host_compiler = False
    """Whether the cell's compiler compiles the host code in the sources of `language`."""
    standard_may_lag = False
    """Whether its compiler may lack the cell's standard. If so, a project's own choice stands."""
    architecture_variable: CMakeVariablePatterns | None = None
    toolchain_defines: tuple[str, ...] = ()
    """The defines, other than CMake's own, that a dependency with device code needs too."""
    torch_variable = ""
    """The variable from which torch takes the architectures."""
    driver: DeviceCompilerDriver | None = None

    # The signs that a project uses it. Each is a pattern, and an empty one matches nothing.
    enabling_command = ""
    """Matches a CMake command that turns it on."""
    mention = ""
    """Matches its name, or that of its SDK, anywhere in the commands of a CMake file."""
    switch_words = ""
    """Matches a word in the name of a project's option for it."""
    missing_tools_error = ""
    """Matches an error of CMake's which shows that its tools are missing."""
    related_error = ""
    """Matches an error which shows the same, in a project that always turns it on."""
    sdk_cache_entries = ""
    """Matches the start of an entry in CMake's cache which shows that the SDK is used."""
    sdk_libraries = ""
    """Matches a linked library which shows that the SDK is used."""

    @property
    def glob(self) -> str:
        """Return the selector that matches all of its cells."""
        return f"{self.kind}-*" if self.architecture_prefix else self.kind

    def read_value(self, text: str, bare: str) -> str | None:
        """Return a value of the backend axis as ids spell it, or None if it is not this backend's.

        `bare` is `text` in lower case, without spaces, dashes and underscores.
        """
        if not self.architecture_prefix:
            return bare if bare == self.kind else None
        one = self.architecture_prefix + self.architecture_number
        if not re.fullmatch(rf"({self.kind})?{one}([+,;]?{one})*", bare):
            return None
        return self._value(sorted(set(re.findall(one, bare)), key=lambda name: (len(name), name)))

    def suggest_value(self, bare: str) -> str:
        """Return the value of this backend to suggest in place of one that no backend can read."""
        return self.examples[0]

    def respell_glob(self, bare: str) -> str:
        """Spell a glob that begins with one of its architectures as its values are spelt."""
        prefix = self.architecture_prefix
        return re.sub(f"^({self.kind})?{prefix}", f"{self.kind}-{prefix}", bare) if prefix else bare

    def take_architectures(self, text: str) -> tuple[list[str], str]:
        """Return this backend's architectures in a list, and the list without them."""
        if not self.architecture_prefix:
            return [], text
        one = re.compile(self.architecture_prefix + self.architecture_number, re.IGNORECASE)
        return [name.lower() for name in one.findall(text)], one.sub(" ", text)

    def spell_architectures(self, value: str, like: str = "") -> list[str]:
        """Return the architectures in a value of the backend axis, spelt as those in `like` are."""
        return self.take_architectures(value)[0]

    def match_architectures(self, supported: Sequence[str], requested: Sequence[str]) -> list[str]:
        """Return the supported architectures that are to be built for the requested ones."""
        return sorted(set(supported).intersection(requested))

    def narrow(self, value: str, supported: Sequence[str]) -> str | None:
        """Return the value to build in a project that supports these architectures, if any."""
        chosen = [name for name in self.spell_architectures(value) if name in supported]
        return self._value(chosen) if chosen else None

    def _value(self, architectures: Sequence[str]) -> str:
        return f"{self.kind}-{'+'.join(architectures)}"


class CpuBackend(Backend):
    """The backend of cells that have no device code."""

    kind = "cpu"
    title = "CPU"
    has_device_code = False
    examples = ("cpu",)


def enables_language(language: str) -> str:
    """Return a pattern for the CMake commands that enable a language."""
    return rf"^(project|enable_language)\((.* )?{language}[ )]"
