"""build.py SITE_PACKAGES FOLDER: builds the stand-in's libraries against the NVIDIA wheels of a CUDA torch."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
CORE = "libstand_in.so"
CUDA_ERROR_NOT_SUPPORTED, CUPTI_ERROR_NOT_SUPPORTED, NVML_ERROR_NOT_SUPPORTED = 801, 27, 3

STUB_MACRO = r"""
#include <stdio.h>
#include <stdlib.h>
#define STUB(name, result) __attribute__((weak)) int name(void) { \
  static int calls; \
  if (!calls++ && getenv("STAND_IN_LOG_STUBS")) fputs("stand-in: stub " #name "\n", stderr); \
  return result; \
}
"""


@dataclass
class Library:
    name: str
    sources: list[str]
    stubs: set[str]  # weak, so that the sources win
    stub_result: int = 0
    versioned: str = ""  # the symbols that torch asks for by version
    needs_core: bool = True


def symbols(which, *libraries):
    listing = subprocess.check_output(["nm", "--dynamic", f"--{which}-only", *libraries], text=True)
    return {line.split()[-1].partition("@")[0] for line in listing.splitlines() if " " in line}


def matching(pattern, names):
    return {name for name in names if re.fullmatch(pattern, name)}


def enumerators(header, prefix):
    found = re.findall(rf"^\s*{prefix}(\w+)\s*=\s*(\d+)\s*,", header.read_text(), re.MULTILINE)
    return {int(number): name for name, number in found if name != "SIZE"}


def name_table(variable, names):
    entries = (f'"{names[number]}"' if number in names else "nullptr" for number in range(max(names) + 1))
    return f"constexpr const char* {variable}[] = {{{', '.join(entries)}}};\n"


class Build:
    def __init__(self, site_packages, folder):
        self.site_packages, self.folder = site_packages, folder
        self.cuda = site_packages / "nvidia/cu13"
        if not self.cuda.is_dir():
            sys.exit(f"the stand-in needs a torch that is built for CUDA 13, and {site_packages} has none")
        self.driver_calls = enumerators(self.cuda / "include/cupti_driver_cbid.h", "CUPTI_DRIVER_TRACE_CBID_")

    def write_name_tables(self):
        runtime_calls = enumerators(self.cuda / "include/cupti_runtime_cbid.h", "CUPTI_RUNTIME_TRACE_CBID_")
        results = enumerators(self.cuda / "include/cupti_result.h", "(?=CUPTI_)")
        (self.folder / "callback_names.h").write_text(
            name_table("kRuntimeNames", runtime_calls) + name_table("kDriverNames", self.driver_calls)
        )
        (self.folder / "result_names.h").write_text(name_table("kResultNames", results))

    def libraries(self):
        imported = symbols("undefined", *self.site_packages.glob("torch/lib/*.so"))
        exported = symbols("defined", self.cuda / "lib/libcudart.so.13", self.cuda / "lib/libcupti.so.13")
        nvml = re.findall(r'FunctionPointer\("(\w+)"', (self.site_packages / "pynvml.py").read_text())
        taken_over = matching(r"(cublas|nccl)[A-Z]\w+", imported) - {"ncclGetVersion", "ncclGetErrorString"}
        return [
            Library(CORE, ["machine/*.cpp", "tracing/*.cpp"], set(), needs_core=False),
            Library(
                "libcudart.so.13",
                ["api/runtime_*.cpp", "api/cublas.cpp", "api/nccl.cpp"],
                matching(r"_*cuda\w+", exported) | taken_over,
                versioned="cuda*; __cuda*",
            ),
            Library(
                "libcupti.so.13",
                ["api/cupti_*.cpp"],
                matching(r"cupti\w+", exported | imported),
                CUPTI_ERROR_NOT_SUPPORTED,
                versioned="cupti*",
            ),
            Library(
                "libcuda.so.1",
                ["api/driver.cpp"],
                matching(r"cu(?!File)[A-Z]\w+", imported | set(self.driver_calls.values())),
                CUDA_ERROR_NOT_SUPPORTED,
            ),
            Library(
                "libnvidia-ml.so.1",
                ["api/nvml.cpp"],
                {*nvml, "nvmlDeviceGetComputeRunningProcesses"},
                NVML_ERROR_NOT_SUPPORTED,
                needs_core=False,
            ),
        ]

    def run_compiler(self, *arguments):
        subprocess.run(["g++", "-fPIC", "-pthread", *arguments], cwd=self.folder, check=True)

    def compile(self, library):
        """As one unit, since NVIDIA's headers and the standard ones take most of the time."""
        paths = sorted(path for pattern in library.sources for path in SOURCES.glob(pattern))
        (self.folder / f"{library.name}.cpp").write_text("".join(f'#include "{path}"\n' for path in paths))
        stubs = "".join(f"STUB({name}, {library.stub_result})\n" for name in sorted(library.stubs))
        (self.folder / f"{library.name}.stubs.c").write_text(STUB_MACRO + stubs)
        self.run_compiler("-c", "-x", "c", f"{library.name}.stubs.c")
        self.run_compiler(
            *("-c", "-std=c++20", "-O1", "-Wall", "-Wextra", "-I.", f"{library.name}.cpp"),
            *("-isystem", self.cuda / "include"),
            *("-isystem", self.site_packages / "triton/backends/nvidia/include"),  # NVIDIA's wheels lack crt/
        )

    def link(self, library):
        arguments = [f"{library.name}.o", f"{library.name}.stubs.o", f"-Wl,-soname,{library.name}", "-ldl"]
        if library.needs_core:
            arguments += [CORE, "-Wl,-rpath,$ORIGIN"]
        if library.versioned:
            (self.folder / f"{library.name}.map").write_text(f"{library.name} {{ {library.versioned}; }};\n")
            arguments.append(f"-Wl,--version-script={library.name}.map")
        self.run_compiler("-shared", "-Wl,--no-undefined", "-o", library.name, *arguments)

    def run(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self.write_name_tables()
        libraries = self.libraries()
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.compile, libraries))
        for library in libraries:
            self.link(library)


if __name__ == "__main__":
    Build(*(Path(argument).resolve() for argument in sys.argv[1:])).run()
