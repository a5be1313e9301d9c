"""Asks Metal how much memory the GPU may hold.

The asking is done by a child process, so that the daemon never carries Apple's GPU libraries.
"""

import ctypes
import subprocess
import sys

ANSWER_WITHIN_S = 5
FRAMEWORK = "/System/Library/Frameworks/{0}.framework/{0}"


def working_set_bytes() -> int:
    """0 if Metal does not say."""
    command = (sys.executable, "-I", "-S", __file__)
    try:
        return int(subprocess.check_output(command, timeout=ANSWER_WITHIN_S))
    except (OSError, ValueError, subprocess.SubprocessError):
        return 0


def _ask() -> int:
    ctypes.CDLL(FRAMEWORK.format("CoreGraphics"))  # without it, a command has no default device
    metal, objc = ctypes.CDLL(FRAMEWORK.format("Metal")), ctypes.CDLL("/usr/lib/libobjc.A.dylib")
    metal.MTLCreateSystemDefaultDevice.restype = objc.sel_registerName.restype = ctypes.c_void_p
    objc.objc_msgSend.argtypes = ctypes.c_void_p, ctypes.c_void_p
    objc.objc_msgSend.restype = ctypes.c_uint64
    question = objc.sel_registerName(b"recommendedMaxWorkingSetSize")
    return int(objc.objc_msgSend(metal.MTLCreateSystemDefaultDevice(), question))


if __name__ == "__main__":
    sys.stdout.write(str(_ask()))
