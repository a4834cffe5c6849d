#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include <tessera/runtime/event.hpp>

namespace tessera::detail {

class Fence;

/// What some neighbouring jobs of a queue threw. Their events share it, so an exception lives no longer than they do.
class Failures {
public:
  bool any() const { return any_; }
  void add(std::uint64_t ticket, std::exception_ptr error);
  std::exception_ptr of(std::uint64_t ticket) const;

private:
  mutable std::mutex mutex_;
  std::atomic<bool> any_ = false;
  std::map<std::uint64_t, std::exception_ptr> errors_;
};

class Job {
public:
  Job() = default;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job() = default;

  /// Does the work and returns null, or queues it on GPUs and returns the fence at its end.
  virtual Fence* run() = 0;
  /// After `run` has returned a fence: waits for the work, and throws why it failed.
  virtual void complete() {}
  /// Lets go of what it holds. The queue does not touch it again.
  virtual void retire() noexcept = 0;

private:
  friend class Queue;
  Job* next_ = nullptr;
  std::uint64_t ticket_ = 0;
  Fence* fence_ = nullptr;
  std::shared_ptr<Failures> failures_;
};

/// Jobs in order. Whichever thread waits for them, or else the QueueThread, runs them one at a time, and completes them
/// one at a time. A job runs while those before it are still on their GPUs, so it must `follow` the one ahead of it.
class Queue : public std::enable_shared_from_this<Queue> {
public:
  /// Calls `announce` with the job's event before it can run. Returns the event, and whether nothing is ahead of it.
  template <class Announce>
  std::pair<Event, bool> push(Job& job, const Announce& announce) {
    const std::scoped_lock lock(mutex_);
    if (failures_->any()) failures_ = std::make_shared<Failures>();
    Event event;
    event.queue_ = shared_from_this();
    event.failures_ = failures_;
    event.ticket_ = issued_ + 1;
    announce(event);
    job.ticket_ = event.ticket_;
    job.failures_ = failures_;
    waiting_.push(job);
    ++issued_;
    return {std::move(event), finished(issued_ - 1)};
  }

  bool finished(std::uint64_t ticket) const { return finished_.load(std::memory_order_acquire) >= ticket; }
  /// Returns when the job of `event` has finished, and throws nothing.
  static void finish(const Event& event) { event.queue_->finish(event.ticket_); }
  /// Returns when the job of `event` has finished, or when `wait_on_gpu` has agreed to wait for its fence instead.
  static void follow(const Event& event, const std::function<bool(Fence&)>& wait_on_gpu);
  /// Throws what the job of `event` has thrown so far.
  static void rethrow_failure(const Event& event);
  /// The event of the job before that of `event`, unless that has finished. It tells no failure.
  static std::optional<Event> ahead_of(const Event& event);
  /// Returns when all jobs so far have finished.
  void drain();
  void on_finish(const Event& event, std::function<void(std::exception_ptr)> done);

  /// Runs jobs until it is closed and empty.
  void serve();
  void wake() { work_.notify_one(); }
  void close();

private:
  /// First in, first out.
  struct Line {
    Job* first = nullptr;
    Job* last = nullptr;

    void push(Job& job) {
      job.next_ = nullptr;
      (first == nullptr ? first : last->next_) = &job;
      last = &job;
    }
    Job& pop() { return *std::exchange(first, first->next_); }
  };
  using Lock = std::unique_lock<std::mutex>;

  bool can_run() const { return waiting_.first != nullptr && !running_; }
  bool can_complete() const { return in_flight_.first != nullptr && !completing_; }
  void run_next(Lock& lock);
  void complete_next(Lock& lock);
  /// Retires `job` and tells those who wait for it. It takes the lock, and clears `busy`.
  void end(Job& job, bool& busy, Lock& lock);
  void finish(std::uint64_t ticket);

  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable progress_;
  Line waiting_;
  Line in_flight_;  ///< Those that have run.
  bool running_ = false;
  bool completing_ = false;
  bool closed_ = false;
  std::uint64_t issued_ = 0;
  std::uint64_t have_run_ = 0;
  std::atomic<std::uint64_t> finished_ = 0;
  std::shared_ptr<Failures> failures_ = std::make_shared<Failures>();  ///< For the next job.
  std::multimap<std::uint64_t, std::function<void(std::exception_ptr)>> callbacks_;
};

/// A queue with the threads that serve it, which start on first use. Jobs and events hold only the queue.
class QueueThread {
public:
  QueueThread() = default;
  QueueThread(const QueueThread&) = delete;
  QueueThread& operator=(const QueueThread&) = delete;
  ~QueueThread();

  const std::shared_ptr<Queue>& queue() const { return queue_; }
  /// Has the queued jobs run even if nobody waits for them.
  void wake();
  /// Before the first job that returns a fence: adds a thread, so that one can run jobs while the other waits.
  void expect_fences() { start(1); }

private:
  void start(std::size_t thread);

  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  std::array<std::once_flag, 2> started_;
  std::array<std::thread, 2> threads_;
};

}  // namespace tessera::detail
