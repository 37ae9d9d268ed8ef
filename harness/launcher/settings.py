"""What the harness tells the launchers of one build, and where they report back."""

import os

from harness.launcher import storage

VARIABLE = "HARNESS_LAUNCHER"
"""It names the file with the settings. Without it, the launcher only runs the compiler."""
GNU, NVCC, MICROSOFT = "gnu", "nvcc", "microsoft"
_HOME = "\0"


class Settings:
    """The settings of one build.

    Paths under `home`, the cell's folder, are stored without it, so that cells can share scans.
    """

    def __init__(
        self,
        *,
        home: str,
        scans: str,
        compilers: dict[str, tuple[str, str]],
        ccache: str,
        ccache_variables: dict[str, str],
        may_share: bool,
        recompile: bool,
        explanations: str = "",
    ) -> None:
        self.home = home
        self.scans = scans
        """The folder for the scans of all the project's cells."""
        self.compilers = compilers
        """The dialect and the identity of each compiler, by its real path."""
        self.ccache = ccache
        """Empty if there is none."""
        self.ccache_variables = ccache_variables
        self.may_share = may_share
        """If true, ccache may make paths relative, so that other cells can have the object."""
        self.recompile = recompile
        """If true, the cell's own earlier objects are not reused."""
        self.explanations = explanations
        """With `--verbose`, the file to which each launcher adds where its object came from."""

    @classmethod
    def inherited(cls) -> "Settings | None":
        """Return the settings of the build that started this process, if a build did."""
        fields = storage.load(os.environ.get(VARIABLE, ""))
        return cls(**fields) if fields else None

    @property
    def objects(self) -> str:
        """The folder for the cell's objects, which outlives its build tree."""
        return os.path.join(self.home, ".harness-objects")

    @property
    def log(self) -> str:
        """The file to which each launcher adds a line for its object."""
        return os.path.join(self.home, ".harness-compiled")

    def portable(self, text: str) -> str:
        """Return the text with a placeholder for the cell's folder."""
        return text.replace(self.home, _HOME)

    def local(self, text: str) -> str:
        """Return a portable text as it reads in this cell."""
        return text.replace(_HOME, self.home)


def is_in_cell(portable_path: str) -> bool:
    return portable_path.startswith(_HOME)
