#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

namespace stand_in {

// A T that starts as zeros and lives in a file, so that it outlasts SIGKILL. With no path, it is only memory.
template <class T>
T* map_file(const std::string& path) {
  if (path.empty()) return static_cast<T*>(calloc(1, sizeof(T)));
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644);
  void* memory = file < 0 || ftruncate(file, sizeof(T))
                     ? MAP_FAILED
                     : mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) {
    perror(("stand-in: " + path).c_str());
    abort();
  }
  close(file);
  return static_cast<T*>(memory);
}

}  // namespace stand_in
