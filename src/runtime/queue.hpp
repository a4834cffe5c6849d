#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include <tessera/runtime/event.hpp>

namespace tessera::detail {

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
};

/// Jobs in order, run one at a time by whichever thread waits for them, or else by the QueueThread.
class Queue {
public:
  /// Calls `announce` with the job's ticket before it can run. Returns the ticket, and whether nothing is ahead of it.
  template <class Announce>
  std::pair<std::uint64_t, bool> push(Job& job, const Announce& announce) {
    const std::scoped_lock lock(mutex_);
    announce(issued_ + 1);
    job.next_ = nullptr;
    (first_ == nullptr ? first_ : last_->next_) = &job;
    last_ = &job;
    ++issued_;
    return {issued_, finished(issued_ - 1)};
  }

  bool finished(std::uint64_t ticket) const { return finished_.load(std::memory_order_acquire) >= ticket; }
  /// Returns when the job has finished, with what it threw.
  std::exception_ptr finish(std::uint64_t ticket);
  /// Returns when all jobs so far have finished.
  void drain();
  void on_finish(std::uint64_t ticket, std::function<void(std::exception_ptr)> done);

  /// Runs jobs until it is closed and empty.
  void serve();
  void wake() { work_.notify_one(); }
  void close();

private:
  void run_next(std::unique_lock<std::mutex>& lock);
  std::exception_ptr failure(std::uint64_t ticket) const;

  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable progress_;
  Job* first_ = nullptr;
  Job* last_ = nullptr;
  bool running_ = false;
  bool closed_ = false;
  std::uint64_t issued_ = 0;
  std::atomic<std::uint64_t> finished_ = 0;
  std::atomic<bool> any_failed_ = false;
  std::map<std::uint64_t, std::exception_ptr> failures_;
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
