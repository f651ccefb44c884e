// STAND_IN_REFUSE, which makes a CUPTI function fail.
#pragma once

#include <cupti.h>

#include <algorithm>

#include "../machine/knobs.h"

namespace stand_in {

inline bool refuses(const char* function, int kind = -1) {
  static const auto* refused = new std::vector<std::string>(list_knob("STAND_IN_REFUSE"));
  return std::ranges::any_of(*refused, [&](const std::string& entry) {
    return entry == function || entry == function + (":" + std::to_string(kind));
  });
}

}  // namespace stand_in

#define MAY_REFUSE(...) \
  if (stand_in::refuses(__func__ __VA_OPT__(, ) __VA_ARGS__)) return CUPTI_ERROR_INSUFFICIENT_PRIVILEGES
