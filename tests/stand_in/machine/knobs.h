// The STAND_IN_* environment variables. README.md lists them.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

namespace stand_in {

inline std::string text_knob(const char* name) {
  const char* value = getenv(name);
  return value ? value : "";
}

inline uint64_t number_knob(const char* name, uint64_t fallback) {
  const std::string value = text_knob(name);
  return value.empty() ? fallback : strtoull(value.c_str(), nullptr, 0);
}

inline std::vector<std::string> list_knob(const char* name) {
  std::vector<std::string> items;
  std::istringstream text(text_knob(name));
  for (std::string item; getline(text, item, ',');) items.push_back(item);
  return items;
}

}  // namespace stand_in
