"""Sources and prebuilt archives, each in a directory of its own in the cache."""

from dataclasses import dataclass, field
from pathlib import Path

from harness.cache import layout
from harness.cache.fetch import DirectoryFiller, is_filled


@dataclass(frozen=True, kw_only=True)
class CachedDownload:
    name: str
    identity: str
    """Of its content: a checksum or a commit."""
    origin: str = field(compare=False)
    filler: DirectoryFiller = field(compare=False)
    optional: bool = False

    @property
    def prefix(self) -> Path:
        return layout.dependency(self.name, self.identity)

    @property
    def installed(self) -> bool:
        return is_filled(self.prefix)
