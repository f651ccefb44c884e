"""A bare CUPTI client that also drives the stand-in, without torch. For the stand-in's own tests."""

import ctypes
import struct
import threading
from collections import namedtuple
from ctypes import CFUNCTYPE, POINTER, byref, c_int64, c_size_t, c_uint32, c_void_p

DRIVER, KERNEL, EVENT, SYNC = 4, 10, 36, 38
FORCED = 1

cupti, runtime, driver = map(ctypes.CDLL, ("libcupti.so.13", "libcudart.so.13", "libcuda.so.1"))
Kernel = namedtuple("Kernel", "start end correlation")


class Client:
    def __init__(self, *kinds, buffer_bytes=1 << 16):
        self.buffer_bytes = buffer_bytes
        self.buffers, self.records, self.delivering_threads = [], [], set()
        self.callbacks = (
            CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))(self._request),
            CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)(self._complete),
        )
        cupti.cuptiActivityRegisterCallbacks(*self.callbacks)
        self.results = [cupti.cuptiActivityEnable(kind) for kind in kinds]

    def _request(self, buffer, size, most_records):
        if self.buffer_bytes:
            self.buffers.append(ctypes.create_string_buffer(self.buffer_bytes))
            buffer[0], size[0], most_records[0] = ctypes.addressof(self.buffers[-1]), self.buffer_bytes, 0

    def _complete(self, _context, _stream, buffer, _size, used):
        self.delivering_threads.add(threading.get_ident())
        record = c_void_p()
        while cupti.cuptiActivityGetNextRecord(c_void_p(buffer), c_size_t(used), byref(record)) == 0:
            self.records.append(ctypes.string_at(record, min(96, buffer + used - record.value)))

    def fields(self, kind, layout):
        return [struct.unpack_from(layout, record) for record in self.records if record[0] == kind]

    def kernels(self):
        return [Kernel(*fields) for fields in self.fields(KERNEL, "16xQQ60xI")]


def dropped():
    count = c_size_t()
    cupti.cuptiActivityGetNumDroppedRecords(None, 0, byref(count))
    return count.value


def new_stream():
    stream = c_void_p()
    runtime.cudaStreamCreate(byref(stream))
    return stream


def launch(seconds=0.0, stream=None, times=1):
    function, cycles = c_void_p(), c_int64(int(seconds * 2e9))
    driver.cuModuleGetFunction(byref(function), None, b"spin_kernel")
    for _ in range(times):
        driver.cuLaunchKernel(function, *[1] * 6, 0, stream, byref(c_void_p(ctypes.addressof(cycles))), None)
