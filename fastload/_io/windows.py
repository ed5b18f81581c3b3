"""Opening and locking files on Windows. It has the same names as posix.py."""

import ctypes
import errno
import msvcrt
import os
import sys
import time
from ctypes import wintypes

assert sys.platform == "win32"  # for type checkers

# A synchronous handle serves one read at a time.
THREADS_SHARE_HANDLES = False

GENERIC_READ = 0x80000000
# Others may write, rename and delete the file, as on POSIX; `File.check` notices if they do.
SHARE_EVERYTHING = 0x7
OPEN_EXISTING = 3
FILE_FLAG_SEQUENTIAL_SCAN = 0x08000000
FILE_FLAG_RANDOM_ACCESS = 0x10000000
FLAGS = {True: FILE_FLAG_SEQUENTIAL_SCAN, False: FILE_FLAG_RANDOM_ACCESS, None: 0}

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateFileW.restype = wintypes.HANDLE
_kernel32.CreateFileW.argtypes = [
    wintypes.LPCWSTR,
    wintypes.DWORD,
    wintypes.DWORD,
    wintypes.LPVOID,
    wintypes.DWORD,
    wintypes.DWORD,
    wintypes.HANDLE,
]
_kernel32.CloseHandle.argtypes = [wintypes.HANDLE]


def open_for_reading(path: str, sequential: bool | None) -> int:
    """Return a HANDLE. Kernels can't use a C descriptor, since C runtimes each have their own."""
    handle: int = _kernel32.CreateFileW(
        path, GENERIC_READ, SHARE_EVERYTHING, None, OPEN_EXISTING, FLAGS[sequential], None
    )
    if handle == wintypes.HANDLE(-1).value:
        code = ctypes.get_last_error()
        raise OSError(0, ctypes.FormatError(code), path, code)
    return handle


close = _kernel32.CloseHandle


def lock(descriptor: int) -> None:
    while True:
        try:
            return msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except OSError as error:
            if error.errno != errno.EACCES:
                raise
        time.sleep(0.05)


def unlock(descriptor: int) -> None:
    msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)


def sync_directory(path: str) -> None:
    """Windows can't sync a directory; NTFS journals the rename."""


def cache_home() -> str:
    return os.environ.get("LOCALAPPDATA") or os.path.expanduser("~")


def physical_memory() -> int:
    # MEMORYSTATUSEX is eight words: its own size in bytes, then the total.
    status = (ctypes.c_uint64 * 8)(64)
    _kernel32.GlobalMemoryStatusEx(status)
    return int(status[1])
