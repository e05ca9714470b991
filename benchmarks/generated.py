"""A folder from `warpsmith generate`, built as a shared library and called through ctypes."""

import ctypes
import json
import os
import subprocess

_TYPES = {"int64_t": ctypes.c_int64, "double": ctypes.c_double}


def cmake(source, build, *options):
    for arguments in (["-S", source, "-B", build, *options], ["--build", build, "-j", str(os.cpu_count())]):
        done = subprocess.run(["cmake", *map(str, arguments)], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stdout + done.stderr)
    return done.stdout + done.stderr


def built(folder, *options):
    cmake(folder, folder / "build", "-DBUILD_SHARED_LIBS=ON", *options)
    return Library(folder, folder / "build" / "libws_kernels.so")


class Library:
    def __init__(self, folder, binary):
        self.manifest, self.dll = json.loads((folder / "warpsmith.json").read_text()), ctypes.CDLL(str(binary))
        self.dll.ws_last_error.restype = ctypes.c_char_p

    def __getitem__(self, name):
        return Function(self.dll, next(entry for entry in self.manifest["functions"] if entry["name"] == f"ws_{name}"))

    def last_error(self):
        return self.dll.ws_last_error().decode()


class Function:
    def __init__(self, dll, entry):
        self.fields = {name: _TYPES.get(kind, ctypes.c_void_p) for name, kind in entry["fields"].items()}
        self.struct = type("Arguments", (ctypes.Structure,), {"_fields_": list(self.fields.items())})
        self.launch, self.workspace_size, self.operator = (
            getattr(dll, entry["name"] + suffix) for suffix in ("", "_workspace_size", "_operator")
        )
        self.workspace_size.restype, self.operator.restype = ctypes.c_size_t, ctypes.c_char_p
        self.launch.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p

    def arguments(self, arrays, **numbers):
        """An array is its address and its strides, which are given for its last axes."""
        for name, (address, strides) in arrays.items():
            fields = [field for field in self.fields if field.startswith(f"{name}_stride_")]
            numbers = {name: address, **dict(zip(fields[::-1], strides[::-1], strict=False))} | numbers
        return ctypes.pointer(self.struct(**numbers))
