// Numbers the names that one stream has seen, in order of first use.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>

namespace pprof_run {

inline void mix(uint64_t& hash, uint64_t part) {
  hash = (hash ^ part) * 0x9E3779B97F4A7C15u + 1;
  hash ^= hash >> 32;
}

class Names {
 public:
  // Calls `on_new(text)` the first time that it meets a name.
  template <typename OnNew>
  uint32_t id_of(const char* name, OnNew on_new) {
    // An operator's name keeps its address, but other names reuse theirs: hence the comparison.
    Recent& recent = recent_[(reinterpret_cast<uintptr_t>(name) * 0x9E3779B97F4A7C15u) >> (64 - kRecentBits)];
    if (recent.text != nullptr && std::strcmp(recent.text, name) == 0) return recent.id;
    return look_up(name, recent, on_new);
  }

  // A program may give every scope a new name, for ever.
  bool full() const { return bytes_ > kMaxBytes; }

 private:
  static constexpr int kRecentBits = 10;
  static constexpr size_t kBytesPerEntry = 96;
  static constexpr size_t kMaxBytes = 2 << 20;

  struct Recent {
    const char* text;
    uint32_t id;
  };

  template <typename OnNew>
  [[gnu::noinline]] uint32_t look_up(const char* name, Recent& recent, OnNew on_new) {
    auto found = ids_.find(name);
    if (found == ids_.end()) {
      const std::string& text = texts_.emplace_back(name);
      found = ids_.emplace(text, static_cast<uint32_t>(ids_.size())).first;
      bytes_ += text.size() + kBytesPerEntry;
      on_new(text);
    }
    recent = {found->first.data(), found->second};
    return recent.id;
  }

  size_t bytes_ = 0;
  std::array<Recent, 1 << kRecentBits> recent_{};
  std::unordered_map<std::string_view, uint32_t> ids_;
  std::deque<std::string> texts_;
};

}  // namespace pprof_run
