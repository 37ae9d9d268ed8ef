"""A conda channel of tiny packages, in a directory."""

import hashlib
import io
import json
import os
import tarfile

from support import write


class Channel:
    def __init__(self, directory):
        self.directory, self.records = directory / "noarch", {}
        self.directory.mkdir()

    def publish(self, name, version, number=0, depends=(), files=None):
        record = {"name": name, "version": version, "build": f"h_{number}", "subdir": "noarch"}
        record |= {"build_number": number, "depends": list(depends), "noarch": "generic"}
        files = files or {f"share/{name}.txt": f"{version}-{number}"}
        info = {"info/index.json": json.dumps(record), "info/files": "\n".join(files)}
        file = self.directory / f"{name}-{version}-h_{number}.tar.bz2"
        with tarfile.open(file, "w:bz2") as archive:
            for path, text in {**info, **files}.items():
                member = tarfile.TarInfo(path)
                member.size, member.mode = len(text), 0o755
                archive.addfile(member, io.BytesIO(text.encode()))
        self.records[file.name] = record | {"sha256": hashlib.sha256(file.read_bytes()).hexdigest()}
        self.index()
        return file

    def index(self):
        index = write(self.directory / "repodata.json", json.dumps({"packages": self.records}))
        # The server's dates go by whole seconds.
        self.date = max(getattr(self, "date", 0), index.stat().st_mtime) + 2
        os.utime(index, (self.date, self.date))
