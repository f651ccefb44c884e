"""build.py SITE_PACKAGES FOLDER: builds the stand-in against the NVIDIA wheels of a CUDA torch."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
CORE = "libstand_in.so"
SUCCESS, CUDA_NOT_SUPPORTED, CUPTI_NOT_SUPPORTED, NVML_NOT_SUPPORTED = 0, 801, 27, 3

# Calls that may as well do nothing. NCCL's version and error texts are left to the real library.
HARMLESS = r"__cuda\w+|cudaProfiler\w+|cublas\w+|nccl(?!GetVersion|GetErrorString)\w+"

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
    stubs: dict[str, int]  # what each returns; they are weak, so the sources win
    versioned: str = ""  # the symbols that torch asks for by version
    needs_core: bool = True


def symbols(which, *libraries):
    listing = subprocess.check_output(["nm", "--dynamic", f"--{which}-only", *libraries], text=True)
    return {line.split()[-1].partition("@")[0] for line in listing.splitlines() if " " in line}


def stubs_for(pattern, names, result):
    return {name: result for name in names if re.fullmatch(pattern, name)}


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
        known = imported | exported | {*self.driver_calls.values(), *nvml}
        runtime_stubs = stubs_for(r"cuda[A-Z]\w+", known, CUDA_NOT_SUPPORTED) | stubs_for(
            HARMLESS, known, SUCCESS
        )
        cupti_stubs = stubs_for(r"cupti\w+", known, CUPTI_NOT_SUPPORTED)
        driver_stubs = stubs_for(r"cu(?!File)[A-Z]\w+", known, CUDA_NOT_SUPPORTED)
        nvml_stubs = stubs_for(r"nvml\w+", known, NVML_NOT_SUPPORTED)
        runtime_sources = ["api/runtime_*.cpp", "api/cublas.cpp", "api/nccl.cpp"]
        return [
            Library(CORE, ["machine/*.cpp", "tracing/*.cpp"], {}, needs_core=False),
            Library("libcudart.so.13", runtime_sources, runtime_stubs, versioned="cuda*; __cuda*"),
            Library("libcupti.so.13", ["api/cupti_*.cpp"], cupti_stubs, versioned="cupti*"),
            Library("libcuda.so.1", ["api/driver.cpp"], driver_stubs),
            Library("libnvidia-ml.so.1", ["api/nvml.cpp"], nvml_stubs, needs_core=False),
        ]

    def run_compiler(self, *arguments):
        subprocess.run(["g++", "-fPIC", "-pthread", *arguments], cwd=self.folder, check=True)

    def compile(self, library):
        """As one unit, since NVIDIA's headers and the standard ones take most of the time."""
        paths = sorted(path for pattern in library.sources for path in SOURCES.glob(pattern))
        (self.folder / f"{library.name}.cpp").write_text("".join(f'#include "{path}"\n' for path in paths))
        stubs = "".join(f"STUB({name}, {result})\n" for name, result in sorted(library.stubs.items()))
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
