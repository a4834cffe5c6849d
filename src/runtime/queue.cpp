#include "runtime/queue.hpp"

#include <utility>

namespace tessera {
namespace detail {

namespace {

/// How many jobs this thread is in the middle of. Their kernels, release functions and callbacks may hold the last copy
/// of any stream, which then must not wait for work that is behind them.
thread_local int jobs_in_progress = 0;

}  // namespace

void Failures::add(std::uint64_t ticket, std::exception_ptr error) {
  const std::scoped_lock lock(mutex_);
  errors_.emplace(ticket, std::move(error));
  any_ = true;
}

std::exception_ptr Failures::of(std::uint64_t ticket) const {
  if (!any_) return nullptr;
  const std::scoped_lock lock(mutex_);
  const auto found = errors_.find(ticket);
  return found == errors_.end() ? nullptr : found->second;
}

void Queue::run_next(std::unique_lock<std::mutex>& lock) {
  Job& job = *std::exchange(first_, first_->next_);
  const std::uint64_t ticket = finished_.load(std::memory_order_relaxed) + 1;
  running_ = true;
  lock.unlock();
  ++jobs_in_progress;
  std::exception_ptr error;
  try {
    job.run();
  } catch (...) {
    error = std::current_exception();
    job.failures_->add(ticket, error);
  }
  job.failures_.reset();
  job.retire();
  lock.lock();
  finished_.store(ticket, std::memory_order_release);
  running_ = false;
  progress_.notify_all();
  if (first_ != nullptr || closed_) work_.notify_one();
  while (auto callback = callbacks_.extract(ticket)) {
    lock.unlock();
    callback.mapped()(error);
    callback = {};
    lock.lock();
  }
  --jobs_in_progress;
}

void Queue::finish(std::uint64_t ticket) {
  if (finished(ticket)) return;
  std::unique_lock lock(mutex_);
  while (!finished(ticket)) {
    if (running_) progress_.wait(lock);
    else run_next(lock);
  }
}

void Queue::drain() {
  std::unique_lock lock(mutex_);
  const std::uint64_t last = issued_;
  lock.unlock();
  finish(last);
}

void Queue::on_finish(const Event& event, std::function<void(std::exception_ptr)> done) {
  std::unique_lock lock(mutex_);
  if (!finished(event.ticket_)) {
    callbacks_.emplace(event.ticket_, std::move(done));
    return;
  }
  lock.unlock();
  done(event.failures_->of(event.ticket_));
}

void Queue::serve() {
  std::unique_lock lock(mutex_);
  while (!closed_ || !finished(issued_)) {
    if (first_ != nullptr && !running_) run_next(lock);
    else work_.wait(lock);
  }
}

void Queue::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  work_.notify_one();
}

void QueueThread::wake() {
  std::call_once(started_, [this] { thread_ = std::thread([queue = queue_] { queue->serve(); }); });
  queue_->wake();
}

QueueThread::~QueueThread() {
  if (!thread_.joinable()) return;
  queue_->close();
  if (jobs_in_progress > 0) thread_.detach();
  else thread_.join();
}

}  // namespace detail

Stream::Stream() : thread_(std::make_shared<detail::QueueThread>()) {}

bool Event::ready() const { return !queue_ || queue_->finished(ticket_); }

void Event::wait() const {
  if (!queue_) return;
  queue_->finish(*this);
  if (const std::exception_ptr error = failures_->of(ticket_)) std::rethrow_exception(error);
}

void Event::on_ready(std::function<void(std::exception_ptr)> done) const {
  if (queue_) queue_->on_finish(*this, std::move(done));
  else done(nullptr);
}

}  // namespace tessera
