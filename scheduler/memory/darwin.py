"""The macOS system calls behind `macos.Kernel`. They return raw bytes and decide nothing."""

import ctypes
import errno
import os

from scheduler.memory.macos import RUSAGE_V4, VM_STATISTICS

HOST_VM_INFO64 = 4
RUSAGE_INFO_V4 = 4


class DarwinKernel:
    """Calls libSystem."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL("/usr/lib/libSystem.B.dylib", use_errno=True)
        self._libc.mach_host_self.restype = ctypes.c_uint
        # Each call takes a reference to the port, so ask once.
        self._host = ctypes.c_uint(self._libc.mach_host_self())

    def sysctl(self, name: str) -> bytes:
        """Empty where this release or processor has no such name."""
        buffer = ctypes.create_string_buffer(64)
        length = ctypes.c_size_t(len(buffer))
        failed = self._libc.sysctlbyname(
            name.encode(), buffer, ctypes.byref(length), None, ctypes.c_size_t(0)
        )
        if failed and ctypes.get_errno() == errno.ENOENT:
            return b""
        _check_errno(failed, name)
        return buffer.raw[: length.value]

    def vm_statistics(self) -> bytes:
        buffer = ctypes.create_string_buffer(VM_STATISTICS.size)
        words = ctypes.c_uint(VM_STATISTICS.size // 4)
        code = self._libc.host_statistics64(self._host, HOST_VM_INFO64, buffer, ctypes.byref(words))
        if code:
            raise OSError(f"host_statistics64 returned {code}")
        return buffer.raw

    def page_bytes(self) -> int:
        """The kernel's page size, which under Rosetta is not the process's."""
        return ctypes.c_size_t.in_dll(self._libc, "vm_kernel_page_size").value

    def rusage(self, pid: int) -> bytes:
        buffer = ctypes.create_string_buffer(RUSAGE_V4.size)
        _check_errno(self._libc.proc_pid_rusage(pid, RUSAGE_INFO_V4, buffer), "proc_pid_rusage")
        return buffer.raw


def _check_errno(result: int, call: str) -> None:
    if result:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), call)
