"""A program that prints what CUDA's driver library says: its version, and the visible devices.

It runs in a process of its own, with a test's environment, and uses only the standard library.
"""

import ctypes
import json
import sys
import uuid

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


def _describe(library: ctypes.CDLL, ordinal: int) -> tuple[str, int]:
    """Return a device's UUID and its compute capability."""
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(16)
    library.cuDeviceGet(ctypes.byref(device), ordinal)
    # Only the second version tells a MIG device from its GPU.
    (getattr(library, "cuDeviceGetUuid_v2", None) or library.cuDeviceGetUuid)(name, device)
    library.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    library.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    return str(uuid.UUID(bytes=name.raw)), 10 * major.value + minor.value


def main() -> None:
    library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    version, count = ctypes.c_int(), ctypes.c_int()
    status = library.cuInit(0)
    library.cuDriverGetVersion(ctypes.byref(version))
    if not status:
        library.cuDeviceGetCount(ctypes.byref(count))
    devices = dict(_describe(library, ordinal) for ordinal in range(count.value))
    print(json.dumps({"status": status, "version": version.value, "devices": devices}))


if __name__ == "__main__":
    main()
