"""Run the backend's path for real hardware without a GPU, on a stand-in driver.

Kernels go through Numba's typing and lowering, NVVM and nvJitLink, and are launched through the
driver's bindings. What then runs is their LLVM IR, compiled for the host. So this shows what the
simulator cannot: compiled typing, argument passing, the driver calls and full-sized blocks.
"""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from lazyjit.backends.cuda import steps

_ENTRY = re.compile(r'^define void @"?(\w*lazyjit_\w+)"?\((.*)\)', re.MULTILINE)
_REGISTER = re.compile(r'call i32 @"llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.(\w)"\(\)')
_REGISTERS = [f"{name}_{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"]
_FIND = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(ctypes.c_int)
)


def load_driver():
    """Build and load the stand-in, before anything in the process has looked for a driver."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("driver.c"), Path(folder, "libcuda.so.1")
        flags = ["-shared", "-fPIC", "-O1", "-Wl,-soname,libcuda.so.1"]
        subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)
        llvm.load_library_permanently(str(library))
        return ctypes.CDLL(library)


class Emulator:
    def __init__(self):
        self.driver = load_driver()
        from numba.cuda.cudadrv import nvvm

        steps._has_cublas = lambda: False  # an installed CuPy would need a real driver
        self._modules, self._kernels = {}, {}
        self._compile_ir, nvvm.compile_ir = nvvm.compile_ir, self._intercept
        self._find = _FIND(self._find_kernel)
        address = ctypes.cast(self._find, ctypes.c_void_p).value
        ctypes.c_void_p.in_dll(self.driver, "find_kernel").value = address
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()

    def take_waits(self):
        """Each stream that has had to wait since the last call, and the one it waited for."""
        count = ctypes.c_int.in_dll(self.driver, "wait_count")
        waits = (ctypes.c_ssize_t * 2 * 1024).in_dll(self.driver, "waits")[: count.value]
        count.value = 0
        return [tuple(wait) for wait in waits]

    def _intercept(self, modules, **options):
        for module in modules:
            if entry := _ENTRY.search(module):
                self._modules[entry[1]] = entry[2], modules
        return self._compile_ir(modules, **options)

    def _find_kernel(self, name, found, has_barriers):
        name = name.decode()
        parameters, modules = self._modules[name]
        has_barriers[0] = any("barrier" in module for module in modules)
        if name not in self._kernels:
            linked = llvm.parse_assembly(_caller(name, parameters))
            for module in modules:
                linked.link_in(llvm.parse_assembly(_for_host(module)))
            machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
            self._kernels[name] = llvm.create_mcjit_compiler(linked, machine)
        found[0] = self._kernels[name].get_function_address("launch")


def _caller(name, parameters):
    """A function that calls the kernel with arguments as the driver is given them."""
    types = [parameter.split()[0] for parameter in parameters.split(",")]
    types = ["ptr" if kind.endswith("*") else kind for kind in types]
    loads = [
        f"%s{k} = getelementptr ptr, ptr %values, i64 {k}\n"
        f"%p{k} = load ptr, ptr %s{k}\n%a{k} = load {kind}, ptr %p{k}\n"
        for k, kind in enumerate(types)
    ]
    arguments = ", ".join(f"{kind} %a{k}" for k, kind in enumerate(types))
    return (
        f"declare void @{name}({', '.join(types)})\ndefine void @launch(ptr %values) {{\n"
        f"{''.join(loads)}call void @{name}({arguments})\nret void\n}}"
    )


def _for_host(module):
    module = re.sub(r"^(target |!nvvm|@\"llvm.used).*", "", module, flags=re.MULTILINE)
    module = re.sub(r" ?addrspace\(\d\)", "", module).replace("addrspacecast", "bitcast")
    module = _REGISTER.sub(r"load i32, ptr @\1_\2", module)
    module = re.sub(r"llvm\.nvvm\.barrier[\w.]*", "barrier", module)
    module = re.sub(r"llvm\.nvvm\.atomic\.load\.add\.(f\d\d)[\w.]*", r"atomic_add_\1", module)
    module = re.sub(r'@"__nv_(?!\w+_rn)', '@"', module)
    return module + "".join(f"\n@{register} = external global i32" for register in _REGISTERS)


@cache
def install():
    return Emulator()


def pytest_configure(config):
    """As a plug-in, this module puts the emulator under the tests."""
    config.emulator = install()
