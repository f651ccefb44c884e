// Redirects a loaded library's calls to a function of another, by rewriting its table of imports.
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <span>
#include <string_view>

namespace pprof_run::cupti {

// Where `library` keeps the address of each function that it imports and whose name has `prefix`.
inline std::map<std::string_view, void**> imports_of(void* library, std::string_view prefix) {
  std::map<std::string_view, void**> slots;
  const link_map* loaded = nullptr;
  if (dlinfo(library, RTLD_DI_LINKMAP, &loaded) != 0) return slots;
  std::map<int64_t, uintptr_t> tables;
  for (const ElfW(Dyn)* entry = loaded->l_ld; entry->d_tag != DT_NULL; ++entry) tables[entry->d_tag] = entry->d_un.d_ptr;
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(tables[DT_SYMTAB]);
  const auto search = [&](int table, int size, size_t skipped) {
    const std::span all(reinterpret_cast<const ElfW(Rela)*>(tables[table]), tables[size] / sizeof(ElfW(Rela)));
    for (const ElfW(Rela)& each : all.subspan(skipped)) {
      const ElfW(Sym)& symbol = symbols[ELF64_R_SYM(each.r_info)];
      if (symbol.st_shndx != SHN_UNDEF) continue;
      const std::string_view name(reinterpret_cast<const char*>(tables[DT_STRTAB]) + symbol.st_name);
      if (name.starts_with(prefix)) slots[name] = reinterpret_cast<void**>(loaded->l_addr + each.r_offset);
    }
  };
  search(DT_JMPREL, DT_PLTRELSZ, 0);
  if (slots.empty()) search(DT_RELA, DT_RELASZ, tables[DT_RELACOUNT]);  // built with -fno-plt
  return slots;
}

inline bool redirect(void** slot, void* function) {
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  if (mprotect(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(slot) & -page), page, PROT_READ | PROT_WRITE) != 0) return false;
  *slot = function;
  return true;
}

}  // namespace pprof_run::cupti
