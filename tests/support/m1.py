"""A real 16 GB M1's kernel, rebuilt from `vm_stat` in github.com/ollama/ollama/issues/7255.

The bytes are laid out by offset, apart from the struct formats under test.
"""

from scheduler.units import GIB


def laid_out(size, fields):
    data = bytearray(size)
    for offset, (width, value) in fields.items():
        data[offset : offset + width] = value.to_bytes(width, "little")
    return bytes(data)


class M1:
    def __init__(self, **sysctls):
        self.swapouts = 6987980
        self.pages = {"free": 355378, "wired": 143109, "file_backed": 148451}
        self.sysctls = {
            "hw.memsize": laid_out(8, {0: (8, 16 * GIB)}),
            "hw.optional.arm64": laid_out(4, {0: (4, 1)}),
            "kern.memorystatus_vm_pressure_level": laid_out(4, {0: (4, 1)}),
            "vm.swapusage": laid_out(32, {0: (8, 6 * GIB), 8: (8, GIB), 16: (8, 5 * GIB)}),
        } | sysctls

    def sysctl(self, name):
        return self.sysctls.get(name, b"")

    def page_bytes(self):
        return 16384

    def vm_statistics(self):
        free, wired, file_backed = self.pages.values()
        counts = {0: free + 56413, 4: 222569, 8: 166967, 12: wired, 88: 3946, 92: 56413}
        counts |= {128: 55586, 136: file_backed, 140: 297498}
        totals = {32: 18811038, 40: 1571431, 96: 17560851, 104: 29079259, 112: 729059}
        totals[120] = self.swapouts
        narrow = {offset: (4, value) for offset, value in counts.items()}
        return laid_out(152, narrow | {offset: (8, value) for offset, value in totals.items()})

    def rusage(self, pid):
        return laid_out(296, {64: (8, 5 * GIB), 72: (8, GIB), 240: (8, 2 * GIB)})
