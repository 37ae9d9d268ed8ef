"""Describes downloaded sources and prebuilt archives, each in its own directory in the cache."""

from dataclasses import dataclass, field
from pathlib import Path

from harness.cache import layout
from harness.cache.fetch import DirectoryFiller, is_filled


@dataclass(frozen=True)
class CachedDownload:
    """A cache directory that is filled once, from an archive, a git commit or a program."""

    name: str
    identity: str
    """This identifies the content, as a checksum or a commit does."""
    origin: str = field(compare=False)
    filler: DirectoryFiller = field(compare=False)
    optional: bool = False

    @property
    def prefix(self) -> Path:
        return layout.dependency(self.name, self.identity)

    @property
    def installed(self) -> bool:
        return is_filled(self.prefix)
