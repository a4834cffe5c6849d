#include "runtime/queue.hpp"

#include <utility>

namespace tessera {
namespace detail {

void Queue::run_next(std::unique_lock<std::mutex>& lock) {
  Job& job = *std::exchange(first_, first_->next_);
  running_ = true;
  lock.unlock();
  std::exception_ptr error;
  try {
    job.run();
  } catch (...) {
    error = std::current_exception();
  }
  job.retire();
  lock.lock();
  const std::uint64_t ticket = finished_.load(std::memory_order_relaxed) + 1;
  if (error) {
    failures_.emplace(ticket, error);
    any_failed_ = true;
  }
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
}

std::exception_ptr Queue::failure(std::uint64_t ticket) const {
  const auto found = failures_.find(ticket);
  return found == failures_.end() ? nullptr : found->second;
}

std::exception_ptr Queue::finish(std::uint64_t ticket) {
  if (finished(ticket) && !any_failed_) return nullptr;
  std::unique_lock lock(mutex_);
  while (!finished(ticket)) {
    if (running_) progress_.wait(lock);
    else run_next(lock);
  }
  return failure(ticket);
}

void Queue::drain() {
  std::unique_lock lock(mutex_);
  const std::uint64_t last = issued_;
  lock.unlock();
  finish(last);
}

void Queue::on_finish(std::uint64_t ticket, std::function<void(std::exception_ptr)> done) {
  std::unique_lock lock(mutex_);
  if (!finished(ticket)) {
    callbacks_.emplace(ticket, std::move(done));
    return;
  }
  const std::exception_ptr error = failure(ticket);
  lock.unlock();
  done(error);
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
  // A callback on the thread itself may hold the last copy of the stream.
  if (thread_.get_id() == std::this_thread::get_id()) thread_.detach();
  else thread_.join();
}

}  // namespace detail

Stream::Stream() : thread_(std::make_shared<detail::QueueThread>()) {}

bool Event::ready() const { return !queue_ || queue_->finished(ticket_); }

void Event::wait() const {
  if (const std::exception_ptr error = queue_ ? queue_->finish(ticket_) : nullptr) std::rethrow_exception(error);
}

void Event::on_ready(std::function<void(std::exception_ptr)> done) const {
  if (queue_) queue_->on_finish(ticket_, std::move(done));
  else done(nullptr);
}

}  // namespace tessera
