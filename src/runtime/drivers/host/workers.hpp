#pragma once

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include <tessera/core/api.hpp>

namespace tessera::detail {

/// The threads that all of a client's devices share. The thread that brings the work is one of them.
class Workers {
public:
  Workers(std::int64_t count, Executor executor);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  std::int64_t count() const { return std::ssize(shares_); }

  /// Calls `task(index, previous, worker)` for each index below `tasks`; `previous` is the index that the same worker
  /// ran last, or -1. Each worker starts on its own range of indices, so that it keeps to one device's data, and then
  /// helps the others. If `alone`, or the workers are busy with another call, this thread does it all.
  template <class Task>
  void run(std::int64_t tasks, bool alone, const Task& task) {
    if (alone || tasks < 2 || count() < 2 || busy_.exchange(true, std::memory_order_acquire)) {
      for (std::int64_t index = 0; index < tasks; ++index) task(index, index - 1, 0);
      return;
    }
    share(tasks, &task, [](const void* erased, std::int64_t index, std::int64_t previous, std::int64_t worker) {
      (*static_cast<const Task*>(erased))(index, previous, worker);
    });
  }

private:
  using Invoke = void (*)(const void*, std::int64_t, std::int64_t, std::int64_t);

  /// The unclaimed indices of one worker, first and end in one word. It takes from the front, and others from the back.
  struct alignas(128) Share {
    std::atomic<std::uint64_t> range = 0;
  };

  void share(std::int64_t tasks, const void* task, Invoke invoke);
  void work(std::int64_t worker);
  void help(std::int64_t worker);

  static constexpr std::uint32_t open = 1U << 31;

  std::vector<Share> shares_;
  Executor executor_;
  std::vector<std::thread> helpers_;
  std::atomic<bool> busy_ = false;
  const void* task_ = nullptr;
  Invoke invoke_ = nullptr;
  alignas(128) std::atomic<std::uint32_t> round_ = 0;
  std::atomic<std::uint32_t> door_ = 0;  ///< `open`, plus the number of helpers inside.
  std::atomic<bool> stopping_ = false;
};

}  // namespace tessera::detail
