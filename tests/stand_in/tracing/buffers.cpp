#include "buffers.h"

#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <cstring>
#include <list>
#include <thread>
#include <unordered_map>
#include <utility>

#include "../machine/truth.h"
#include "records.h"
#include "settings.h"

namespace stand_in {
namespace {

constexpr uint32_t kUsualWakeMilliseconds = 10;

struct Buffer {
  uint8_t* bytes = nullptr;
  size_t size = 0, most_records = 0, used = 0, records = 0;
  uint64_t finished_at = 0;
  bool full = false;

  bool has_room(size_t needed) const {
    return used + needed <= size && (!most_records || records < most_records);
  }

  void append(const void* record, uint64_t record_finished_at) {
    const size_t length = record_size(record);
    memcpy(bytes + used, record, length);
    used += length;
    records++;
    finished_at = std::max(finished_at, record_finished_at);
  }
};

struct Flush {
  bool forced;
  CUpti_ActivityOverhead3 overhead;
  bool done = false;
};

class Buffers {
 public:
  void register_callbacks(CUpti_BuffersCallbackRequestFunc request,
                          CUpti_BuffersCallbackCompleteFunc complete) {
    std::lock_guard lock(mutex_);
    request_ = request;
    complete_ = complete;
    if (!has_worker_) start_worker();
  }

  void append(const void* record, uint64_t finished_at) {
    if (lost_worker_) return;
    const pthread_t owner =
        settings.attributes[CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER] ? pthread_self() : 0;
    std::unique_lock lock(mutex_);
    Buffer* buffer = open_[owner];
    if (!buffer || !buffer->has_room(record_size(record))) buffer = replace(owner, lock);
    if (buffer && buffer->has_room(record_size(record))) {
      buffer->append(record, finished_at);
    } else {
      count_dropped_record();
    }
  }

  // The worker does the flush, so in a forked child, which has none, it never returns, as in CUPTI.
  CUptiResult flush(bool forced) {
    if (!request_) return CUPTI_ERROR_INVALID_OPERATION;
    count(forced ? Count::forced_flushes : Count::flushes);
    if (lost_worker_) {
      count(Count::flushes_after_fork);
      wait_until(INT64_MAX);
    }
    Flush flush{forced, overhead_from_now(CUPTI_ACTIVITY_OVERHEAD_CUPTI_BUFFER_FLUSH)};
    std::unique_lock lock(mutex_);
    flushes_.push_back(&flush);
    worker_needed_.notify_one();
    flush_done_.wait(lock, [&] { return flush.done; });
    return CUPTI_SUCCESS;
  }

  void abandon() {
    std::lock_guard lock(mutex_);
    request_ = nullptr;
    open_.clear();
    held_.clear();
  }

  void enter_forked_child() {
    lost_worker_ = has_worker_;
    new (&mutex_) std::mutex;  // the worker may have held it
  }

 private:
  void start_worker() {
    has_worker_ = true;
    sigset_t all, before;  // the program's signals are not for this thread
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    std::thread([this] { work(); }).detach();
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void close(pthread_t owner) {
    if (Buffer* buffer = std::exchange(open_[owner], nullptr)) buffer->full = true;
  }

  Buffer* replace(pthread_t owner, std::unique_lock<std::mutex>& lock) {
    close(owner);
    const auto request = request_.load();
    if (!request) return nullptr;
    lock.unlock();
    auto overhead = overhead_from_now(CUPTI_ACTIVITY_OVERHEAD_ACTIVITY_BUFFER_REQUEST);
    Buffer fresh;
    request(&fresh.bytes, &fresh.size, &fresh.most_records);
    if (fresh.bytes && !settings.attributes[CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER]) {
      memset(fresh.bytes, 0, fresh.size);
    }
    lock.lock();
    if (!fresh.bytes) return nullptr;
    add_overhead(fresh, overhead);
    close(owner);  // another thread may have opened the shared buffer meanwhile
    if (held_.empty()) worker_needed_.notify_one();
    return open_[owner] = &held_.emplace_back(fresh);
  }

  static void add_overhead(Buffer& buffer, CUpti_ActivityOverhead3& overhead) {
    if (!settings.kinds[CUPTI_ACTIVITY_KIND_OVERHEAD] || !buffer.has_room(sizeof overhead)) return;
    overhead.end = client_now();
    buffer.append(&overhead, 0);
  }

  std::list<Buffer> take_due(const Flush* flush, uint64_t time) {
    std::list<Buffer> due;
    for (auto next = held_.begin(); next != held_.end();) {
      const auto buffer = next++;
      const bool finished = buffer->finished_at <= time;
      if (!(flush ? finished || flush->forced : finished && buffer->full)) continue;
      std::erase_if(open_, [&](const auto& entry) { return entry.second == &*buffer; });
      due.splice(due.end(), held_, buffer);
    }
    return due;
  }

  Flush* wait_for_turn(std::unique_lock<std::mutex>& lock) {
    worker_needed_.wait(lock, [&] { return !held_.empty() || !flushes_.empty(); });
    const uint32_t period = settings.flush_period_ms;
    const std::chrono::milliseconds pause(period ? period : kUsualWakeMilliseconds);
    if (!worker_needed_.wait_for(lock, pause, [&] { return !flushes_.empty(); })) return nullptr;
    Flush* flush = flushes_.front();
    flushes_.pop_front();
    return flush;
  }

  void work() {
    pthread_setname_np(pthread_self(), "stand-in-cupti");
    for (std::unique_lock lock(mutex_);;) {
      Flush* flush = wait_for_turn(lock);
      const uint64_t time = now();
      std::list<Buffer> due = take_due(flush, time);
      lock.unlock();
      if (flush && !due.empty()) add_overhead(due.back(), flush->overhead);
      for (const Buffer& buffer : due) {
        stamp_device_records(buffer.bytes, buffer.used, time);
        complete_.load()(nullptr, 0, buffer.bytes, buffer.size, buffer.used);
      }
      lock.lock();
      if (!flush) continue;
      flush->done = true;
      flush_done_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable worker_needed_, flush_done_;
  std::atomic<CUpti_BuffersCallbackRequestFunc> request_ = nullptr;
  std::atomic<CUpti_BuffersCallbackCompleteFunc> complete_ = nullptr;
  std::list<Buffer> held_;
  std::unordered_map<pthread_t, Buffer*> open_;
  std::deque<Flush*> flushes_;
  bool has_worker_ = false, lost_worker_ = false;
};

Buffers& buffers() {
  static Buffers* the_buffers = [] {
    pthread_atfork(nullptr, nullptr, [] { buffers().enter_forked_child(); });
    return new Buffers;
  }();
  return *the_buffers;
}

std::atomic<size_t> dropped_since_asked;

}  // namespace

void register_buffer_callbacks(CUpti_BuffersCallbackRequestFunc request,
                               CUpti_BuffersCallbackCompleteFunc complete) {
  buffers().register_callbacks(request, complete);
}

void append_record(const void* record, uint64_t finished_at) { buffers().append(record, finished_at); }

CUptiResult flush_buffers(bool forced) { return buffers().flush(forced); }

void abandon_buffers() { buffers().abandon(); }

void count_dropped_record() {
  dropped_since_asked++;
  count(Count::dropped_records);
}

size_t take_dropped_count() { return dropped_since_asked.exchange(0); }

}  // namespace stand_in
