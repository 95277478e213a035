"""NVIDIA's run-time compiler, which needs neither a card nor a driver."""

import ctypes
from importlib import metadata


class CompileError(Exception):
    pass


def load():
    """The library from its wheel, or None. Version 12 is the last that compiles for a GTX 1060."""
    try:
        paths = {file.name: str(file.locate()) for file in metadata.files("nvidia-cuda-nvrtc-cu12")}
    except metadata.PackageNotFoundError:
        return None
    if "libnvrtc.so.12" not in paths:
        return None
    for name, path in paths.items():
        if name.startswith("libnvrtc-builtins.so"):
            ctypes.CDLL(path)  # NVRTC will ask for it by name
    return ctypes.CDLL(paths["libnvrtc.so.12"])


def compile_for(nvrtc, code, architecture):
    """Compile to machine code with CuPy's options, and return the log, in which the assembler reports each kernel."""
    options = [
        b"--std=c++17",
        b"-ftz=true",
        f"-arch={architecture}".encode(),
        b"--ptxas-options=-v",
    ]
    options += [b"--device-as-default-execution-space", b"--no-cache"]
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), code.encode("ascii"), b"kernel.cu", 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    if status:
        raise CompileError(log.value.decode())
    return log.value.decode()
