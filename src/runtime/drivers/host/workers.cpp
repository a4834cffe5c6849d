#include "runtime/drivers/host/workers.hpp"

#include <memory>

#include "support/machine.hpp"

namespace tessera::detail {
namespace {

/// Long enough to bridge the serial steps of a call, and the gap between calls in a loop.
constexpr double spin_seconds = 300e-6;

/// Spins until `done`, and returns false if that takes longer than `spin_seconds`.
template <class Done>
bool spin_until(const Done& done) {
  const Stopwatch watch;
  for (int turn = 1; !done(); ++turn) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    if (turn % 256 != 0) continue;
    if (watch.seconds() > spin_seconds) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace

Workers::Workers(std::int64_t count, Executor executor) : shares_(count), executor_(std::move(executor)) {}

Workers::~Workers() {
  stopping_ = true;
  ++round_;
  round_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void Workers::work(std::int64_t worker) {
  std::int64_t previous = -1;
  for (std::int64_t turn = 0; turn < count(); ++turn) {
    std::atomic<std::uint64_t>& range = shares_[(worker + turn) % count()].range;
    for (std::uint64_t seen = range.load(std::memory_order_relaxed); seen >> 32 < (seen & 0xFFFFFFFF);) {
      const std::uint64_t rest = turn == 0 ? seen + (std::uint64_t{1} << 32) : seen - 1;
      if (!range.compare_exchange_weak(seen, rest, std::memory_order_relaxed)) continue;
      const auto index = static_cast<std::int64_t>(turn == 0 ? seen >> 32 : rest & 0xFFFFFFFF);
      invoke_(task_, index, previous, worker);
      previous = index;
      seen = rest;
    }
  }
}

void Workers::help(std::int64_t worker) {
  for (std::uint32_t seen = 0; !stopping_;) {
    if (!spin_until([&] { return round_.load(std::memory_order_acquire) != seen; })) round_.wait(seen);
    seen = round_.load();
    if ((door_.fetch_add(1, std::memory_order_acquire) & open) != 0) work(worker);
    if (door_.fetch_sub(1) == 1) door_.notify_one();
  }
}

void Workers::share(std::int64_t tasks, const void* task, Invoke invoke) {
  const auto release = [](std::atomic<bool>* busy) { busy->store(false, std::memory_order_release); };
  const std::unique_ptr<std::atomic<bool>, decltype(release)> busy(&busy_, release);
  task_ = task;
  invoke_ = invoke;
  for (std::int64_t n = 0; n < count(); ++n)
    shares_[n].range.store(static_cast<std::uint64_t>(tasks * n / count()) << 32 | tasks * (n + 1) / count(),
                           std::memory_order_relaxed);
  if (executor_) return executor_(count(), [this](std::int64_t worker) { work(worker); });

  while (std::ssize(helpers_) + 1 < count()) helpers_.emplace_back(&Workers::help, this, std::ssize(helpers_) + 1);
  door_.fetch_or(open, std::memory_order_release);
  ++round_;
  round_.notify_all();
  work(0);
  door_.fetch_and(~open);
  if (spin_until([&] { return door_.load(std::memory_order_acquire) == 0; })) return;
  for (std::uint32_t inside = door_.load(); inside != 0; inside = door_.load()) door_.wait(inside);
}

}  // namespace tessera::detail
