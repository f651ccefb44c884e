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
    const std::string_view text(name);
    Recent& recent = recent_[slot_of(text)];
    const char* known = text.size() <= sizeof recent.short_text ? recent.short_text : recent.long_text;
    if (recent.size == text.size() + 1 && std::memcmp(known, name, text.size()) == 0) return recent.id;
    return look_up(text, recent, on_new);
  }

  // A program may give every scope a new name, for ever.
  bool full() const { return bytes_ > kMaxBytes; }

 private:
  static constexpr int kRecentBits = 10;
  static constexpr size_t kBytesPerEntry = 96;
  static constexpr size_t kMaxBytes = 2 << 20;

  // One cache line, which for most names is all that a look-up touches.
  struct alignas(64) Recent {
    uint32_t size;  // plus one, so that zero means unused
    uint32_t id;
    union {
      char short_text[56];
      const char* long_text;
    };
  };

  // Names differ towards their end.
  static size_t slot_of(std::string_view text) {
    uint64_t hash = text.size(), last[2] = {};
    if (text.size() >= sizeof last) {
      std::memcpy(last, text.end() - sizeof last, sizeof last);
    } else if (text.size() >= sizeof last[0]) {
      std::memcpy(last, text.end() - sizeof last[0], sizeof last[0]);
    } else {
      for (const char character : text) last[0] = last[0] << 8 | static_cast<uint8_t>(character);
    }
    mix(hash, last[0]), mix(hash, last[1]);
    return hash >> (64 - kRecentBits);
  }

  template <typename OnNew>
  [[gnu::noinline]] uint32_t look_up(std::string_view name, Recent& recent, OnNew on_new) {
    auto found = ids_.find(name);
    if (found == ids_.end()) {
      const std::string& text = texts_.emplace_back(name);
      found = ids_.emplace(text, static_cast<uint32_t>(ids_.size())).first;
      bytes_ += text.size() + kBytesPerEntry;
      on_new(text);
    }
    recent.size = static_cast<uint32_t>(name.size() + 1);
    recent.id = found->second;
    recent.long_text = found->first.data();
    if (name.size() <= sizeof recent.short_text) name.copy(recent.short_text, name.size());
    return recent.id;
  }

  size_t bytes_ = 0;
  std::array<Recent, 1 << kRecentBits> recent_{};
  std::unordered_map<std::string_view, uint32_t> ids_;
  std::deque<std::string> texts_;
};

}  // namespace pprof_run
