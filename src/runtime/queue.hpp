#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include <tessera/runtime/event.hpp>

namespace tessera::detail {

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

  virtual void run() = 0;
  /// Lets go of what it holds. The queue does not touch it again.
  virtual void retire() noexcept = 0;

private:
  friend class Queue;
  Job* next_ = nullptr;
  std::shared_ptr<Failures> failures_;
};

/// Jobs in order, run one at a time by whichever thread waits for them, or else by the QueueThread.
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
    job.next_ = nullptr;
    job.failures_ = failures_;
    (first_ == nullptr ? first_ : last_->next_) = &job;
    last_ = &job;
    ++issued_;
    return {std::move(event), finished(issued_ - 1)};
  }

  bool finished(std::uint64_t ticket) const { return finished_.load(std::memory_order_acquire) >= ticket; }
  /// Returns when the job of one of its events has finished, and throws nothing.
  void finish(const Event& event) { finish(event.ticket_); }
  /// Returns when all jobs so far have finished.
  void drain();
  void on_finish(const Event& event, std::function<void(std::exception_ptr)> done);

  /// Runs jobs until it is closed and empty.
  void serve();
  void wake() { work_.notify_one(); }
  void close();

private:
  void run_next(std::unique_lock<std::mutex>& lock);
  void finish(std::uint64_t ticket);

  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable progress_;
  Job* first_ = nullptr;
  Job* last_ = nullptr;
  bool running_ = false;
  bool closed_ = false;
  std::uint64_t issued_ = 0;
  std::atomic<std::uint64_t> finished_ = 0;
  std::shared_ptr<Failures> failures_ = std::make_shared<Failures>();  ///< For the next job.
  std::multimap<std::uint64_t, std::function<void(std::exception_ptr)>> callbacks_;
};

/// A queue with the thread that serves it, which starts on first use. Jobs and events hold only the queue.
class QueueThread {
public:
  QueueThread() = default;
  QueueThread(const QueueThread&) = delete;
  QueueThread& operator=(const QueueThread&) = delete;
  ~QueueThread();

  const std::shared_ptr<Queue>& queue() const { return queue_; }
  /// Has the queued jobs run even if nobody waits for them.
  void wake();

private:
  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  std::once_flag started_;
  std::thread thread_;
};

}  // namespace tessera::detail
