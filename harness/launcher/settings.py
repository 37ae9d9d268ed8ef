"""The settings that the harness gives the launchers of one build, and where they report back."""

import os

from harness.launcher import storage

LAUNCHER_SETTINGS_VARIABLE = "HARNESS_LAUNCHER"
"""This variable names the settings file. Without it, the launcher only runs the compiler."""
REMOTE_STORAGE_VARIABLE = "CCACHE_REMOTE_STORAGE"
"""This setting may hold a password, so it comes in the environment and not in the file."""
GNU, NVCC, MICROSOFT = "gnu", "nvcc", "microsoft"
_HOME = "\0"


class CompilerLauncherSettings:
    """The settings that the compiler launchers of one build share.

    Paths under `home`, the cell's directory, are stored without it, so that cells can share scans.
    """

    def __init__(
        self,
        *,
        home: str,
        top: str,
        cache: str,
        scans: str,
        compilers: dict[str, tuple[str, str]],
        wrappers: dict[str, list[str]],
        ccache: list[str],
        ccache_variables: dict[str, str],
        recompile: bool,
        explanations: str = "",
    ) -> None:
        self.home = home
        self.top = top
        """This is the top of the source copy, or is empty if objects are for this cell alone."""
        self.cache = cache
        self.scans = scans
        """This directory has the scans of all the project's cells."""
        self.compilers = compilers
        """This has the dialect and the identity of each compiler, by its real path."""
        self.wrappers = wrappers
        """This has the user's own launcher, such as sccache, by the compiler that it starts."""
        self.ccache = ccache
        """This is ccache with a compiler that does nothing, or is empty if there is no ccache."""
        self.ccache_variables = ccache_variables
        self.recompile = recompile
        """If true, no earlier object is reused."""
        self.explanations = explanations
        """With `--verbose`, each launcher adds to this file where its object came from."""

    @classmethod
    def inherited(cls) -> "CompilerLauncherSettings | None":
        """Return the settings of the build that started this process, if a build did."""
        fields = storage.load(os.environ.get(LAUNCHER_SETTINGS_VARIABLE, ""))
        return cls(**fields) if fields else None

    @property
    def objects(self) -> str:
        """Return the directory for the cell's objects, which outlives its build tree."""
        return os.path.join(self.home, ".harness-objects")

    @property
    def log(self) -> str:
        """Return the file to which each launcher adds a line for its object."""
        return os.path.join(self.home, ".harness-compiled")

    def portable(self, text: str) -> str:
        """Return the text with a placeholder for the cell's directory."""
        return text.replace(self.home, _HOME)

    def local(self, text: str) -> str:
        """Return a portable text as it reads in this cell."""
        return text.replace(_HOME, self.home)


def is_in_cell(portable_path: str) -> bool:
    """Say whether a portable path lies in the cell's directory."""
    return portable_path.startswith(_HOME)
