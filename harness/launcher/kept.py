"""Keeps the last object of each output path, so that it outlives the cell's build tree."""

import os

from harness.launcher import storage
from harness.launcher.command import CompilerInvocation
from harness.launcher.identity import content, digest
from harness.launcher.scan import CompileInputScan

RECORD = ".record"


class LastBuiltObject:
    """The last object of one output path, as a hard link, with the record of how it was made."""

    def __init__(self, command: CompilerInvocation) -> None:
        self._command = command
        self.name = digest(command.absolute(command.output))
        self._file = os.path.join(command.settings.objects, self.name)
        self.record = storage.load(self._file + RECORD) or {}

    @property
    def scan(self) -> CompileInputScan | None:
        """Return the scan that was made for this same command, if there is one."""
        is_same = self.record.get("command") == self._command.name
        return CompileInputScan(**self.record["scan"]) if is_same else None

    def restore(self, key: str) -> tuple[bytes, bytes] | None:
        """Put the object in the build tree if it has that key. Return what its compiler printed."""
        return self.restore_object(with_depfile=True) if self.record.get("key") == key else None

    def restore_object(self, *, with_depfile: bool = False) -> tuple[bytes, bytes] | None:
        """Put the object in the build tree if it is intact. Return what its compiler printed."""
        record, command = self.record, self._command
        if "key" not in record or record["content"] != content(self._file):
            return None
        try:
            os.link(self._file, command.output)
            os.utime(command.output)  # A later ninja must not take it for older than its sources.
            if with_depfile and command.depfile:
                with open(command.depfile, "wb") as file:
                    file.write(record["depfile"])
        except OSError:
            storage.remove(command.output)
            return None
        return record["stdout"], record["stderr"]

    def renew(self, scan: CompileInputScan) -> None:
        """Store a newer scan beside the object that was restored."""
        if (self._command.name, vars(scan)) != (self.record["command"], self.record["scan"]):
            self._save(scan, self.record)

    def keep(
        self,
        scan: CompileInputScan,
        key: str | None,
        printed: tuple[bytes, bytes],
        timing: tuple[float, float],
    ) -> None:
        """Store the object that was just made. With no key, store only its scan and timing."""
        command = self._command
        fields: dict[str, object] = {}
        try:
            os.makedirs(command.settings.objects, exist_ok=True)
            storage.remove(self._file)
            if key:
                os.link(command.output, self._file)
                with open(command.depfile or os.devnull, "rb") as file:
                    made = {"content": content(self._file), "depfile": file.read()}
                fields = {"key": key, "stdout": printed[0], "stderr": printed[1], **made}
        except OSError:
            pass  # The file system has no hard links, or no room.
        self._save(scan, {**fields, "timing": timing})

    def _save(self, scan: CompileInputScan, fields: dict[str, object]) -> None:
        record = {**fields, "command": self._command.name, "scan": vars(scan)}
        storage.save(self._file + RECORD, record)
