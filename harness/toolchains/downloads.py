"""Sources and prebuilt archives, each in a folder of its own in the cache."""

from dataclasses import dataclass, field
from pathlib import Path

from harness.system import cache_layout
from harness.system.fetch import Filler, is_filled


@dataclass(frozen=True, kw_only=True)
class Download:
    name: str
    identity: str
    """Of its content: a checksum or a commit."""
    origin: str = field(compare=False)
    filler: Filler = field(compare=False)
    optional: bool = False

    @property
    def prefix(self) -> Path:
        return cache_layout.dependency(self.name, self.identity)

    @property
    def installed(self) -> bool:
        return is_filled(self.prefix)
