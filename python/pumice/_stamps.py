"""Telling that a file has changed, without reading it."""

import ctypes
import os
import stat
import sys
from pathlib import Path


def _changed(path: str | Path, found: os.stat_result) -> int:
    """Unlike the time of the last write, this is not put back by a copy that keeps times."""
    if sys.platform == "win32" and stat.S_ISREG(found.st_mode):
        import msvcrt

        # There st_ctime is the time of creation. The fourth of FILE_BASIC_INFO is ChangeTime.
        basic_info = (ctypes.c_int64 * 5)()
        ask = ctypes.windll.kernel32.GetFileInformationByHandleEx
        with open(path, "rb") as file:
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
            if not ask(handle, 0, basic_info, ctypes.sizeof(basic_info)):
                raise ctypes.WinError()
        return int(basic_info[3])
    return found.st_ctime_ns


def stamp_of(path: str | Path) -> tuple[int, ...]:
    """It starts with the size."""
    found = os.stat(path)
    return found.st_size, found.st_ino, found.st_mtime_ns, _changed(path, found)
