"""Reads the part of an ELF file that is loaded into a process."""

import struct
from pathlib import Path

_LITTLE_ENDIAN_64 = b"\x7fELF\x02\x01"
_LOAD, _NOTE = 1, 4
_BUILD_ID = struct.pack("<I", 3) + b"GNU\0"
# These fields of the header say where the sections are, of which the loader knows nothing.
_SECTION_FIELDS = ((40, 8), (60, 4))


def loaded_image(file: Path) -> bytes:
    """Return a file without its debug information, symbol table and build id.

    Those differ when a comment or a directory does. A file of another format is returned whole.
    """
    content = bytearray(file.read_bytes())
    if not content.startswith(_LITTLE_ENDIAN_64):
        return bytes(content)
    try:
        table, entry_size, entries = struct.unpack_from("<Q14xHH", content, 32)
        segments = [
            struct.unpack_from("<I4xQ16xQ", content, table + number * entry_size)
            for number in range(entries)
        ]
    except struct.error:
        return bytes(content)
    blanks = list(_SECTION_FIELDS)
    for kind, offset, size in segments:
        # A note has the size of its content, its type and its owner, and then its content.
        if kind == _NOTE and (at := content.find(_BUILD_ID, offset + 8, offset + size)) > 0:
            blanks.append(
                (at + len(_BUILD_ID), min(size, *struct.unpack_from("<I", content, at - 4)))
            )
    for offset, size in blanks:
        content[offset : offset + size] = bytes(size)
    return b"".join(content[at : at + size] for kind, at, size in segments if kind == _LOAD)
