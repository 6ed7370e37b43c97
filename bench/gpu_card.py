"""Watches the card through NVIDIA's management library, and changes nothing on it.

Run as a program, it holds a bare CUDA context for a moment, so that a context's own memory can be measured.
"""

import ctypes
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

SM_CLOCK, MEMORY_CLOCK = 1, 2
MOST_PROCESSES = 256


class ProcessUse(ctypes.Structure):
    _fields_ = (("pid", ctypes.c_uint), ("bytes", ctypes.c_longlong), ("instances", ctypes.c_uint * 2))


class Card:
    """The first visible card. With no library or no card, every reading is None."""

    def __init__(self) -> None:
        self.handle = ctypes.c_void_p()
        try:
            self.library = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            return
        if self.library.nvmlInit_v2() != 0:
            return
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
        if first.isdigit():
            self.library.nvmlDeviceGetHandleByIndex_v2(int(first), ctypes.byref(self.handle))
        else:
            self.library.nvmlDeviceGetHandleByUUID(first.encode(), ctypes.byref(self.handle))

    def ask(self, query: str, *arguments: object) -> bool:
        return bool(self.handle) and getattr(self.library, f"nvmlDeviceGet{query}")(self.handle, *arguments) == 0

    def number(self, query: str, *arguments: int, unit: int = 1) -> int | None:
        value = ctypes.c_uint()
        return value.value // unit if self.ask(query, *arguments, ctypes.byref(value)) else None

    def text(self, query: str) -> str | None:
        value = ctypes.create_string_buffer(96)
        return value.value.decode() if self.ask(query, value, len(value)) else None

    def used_bytes(self) -> int | None:
        total_free_used = (ctypes.c_ulonglong * 3)()
        return int(total_free_used[2]) if self.ask("MemoryInfo", total_free_used) else None

    def process_bytes(self, pid: int) -> int | None:
        """In a container the library may know the process by another number, and then this is None too."""
        uses = (ProcessUse * MOST_PROCESSES)()
        count = ctypes.c_uint(len(uses))
        if not self.ask("ComputeRunningProcesses_v3", ctypes.byref(count), uses):
            return None
        return next((use.bytes for use in uses[: count.value] if use.pid == pid and use.bytes > 0), None)

    def facts(self) -> dict[str, Any]:
        limit = self.number("EnforcedPowerLimit", unit=1000)
        return {"name": self.text("Name"), "uuid": self.text("UUID"), "limit_watts": limit}

    def readings(self) -> dict[str, int | None]:
        return {
            "used_bytes": self.used_bytes(),
            "sm_mhz": self.number("ClockInfo", SM_CLOCK),
            "memory_mhz": self.number("ClockInfo", MEMORY_CLOCK),
            "watts": self.number("PowerUsage", unit=1000),
        }


def hold_context() -> None:
    own_pages = int(Path("/proc/self/statm").read_text().split()[1])
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as problem:
        sys.exit(f"cannot load NVIDIA's driver: {problem}")
    device, context = ctypes.c_int(), ctypes.c_void_p()
    status = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
        or driver.cuCtxSetCurrent(context)
        or driver.cuCtxSynchronize()
    )
    if status != 0:
        sys.exit(f"cannot open a CUDA context: error {status}")
    time.sleep(0.3)
    print(json.dumps({"interpreter_bytes": own_pages * os.sysconf("SC_PAGE_SIZE")}))


if __name__ == "__main__":
    hold_context()
