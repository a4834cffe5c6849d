#include "runtime/queue.hpp"

namespace tessera {
namespace detail {

namespace {

/// How many jobs this thread is in the middle of. Their kernels, release functions and callbacks may hold the last copy
/// of any stream, which then must not wait for work that is behind them.
thread_local int jobs_in_progress = 0;

struct InProgress {
  InProgress() { ++jobs_in_progress; }
  InProgress(const InProgress&) = delete;
  InProgress& operator=(const InProgress&) = delete;
  ~InProgress() { --jobs_in_progress; }
};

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

void Queue::run_next(Lock& lock) {
  Job& job = waiting_.pop();
  running_ = true;
  lock.unlock();
  const InProgress in_progress;
  job.fence_ = nullptr;
  try {
    job.fence_ = job.run();
  } catch (...) {
    job.failures_->add(job.ticket_, std::current_exception());
  }
  if (job.fence_ == nullptr && finished(job.ticket_ - 1)) return end(job, running_, lock);
  lock.lock();
  have_run_ = job.ticket_;
  in_flight_.push(job);
  running_ = false;
  progress_.notify_all();
  work_.notify_all();
}

void Queue::complete_next(Lock& lock) {
  Job& job = *in_flight_.first;
  completing_ = true;
  if (can_run()) work_.notify_one();
  lock.unlock();
  const InProgress in_progress;
  try {
    if (job.fence_ != nullptr) job.complete();
  } catch (...) {
    job.failures_->add(job.ticket_, std::current_exception());
  }
  lock.lock();
  in_flight_.pop();
  lock.unlock();
  end(job, completing_, lock);
}

void Queue::end(Job& job, bool& busy, Lock& lock) {
  const std::uint64_t ticket = job.ticket_;
  const std::exception_ptr error = std::exchange(job.failures_, nullptr)->of(ticket);
  job.retire();
  lock.lock();
  have_run_ = std::max(have_run_, ticket);
  finished_.store(ticket, std::memory_order_release);
  busy = false;
  progress_.notify_all();
  if (can_run() || can_complete() || closed_) work_.notify_all();
  while (auto callback = callbacks_.extract(ticket)) {
    lock.unlock();
    callback.mapped()(error);
    callback = {};
    lock.lock();
  }
}

void Queue::finish(std::uint64_t ticket) {
  if (finished(ticket)) return;
  Lock lock(mutex_);
  while (!finished(ticket)) {
    if (have_run_ < ticket && can_run()) run_next(lock);
    else if (can_complete()) complete_next(lock);
    else progress_.wait(lock);
  }
}

void Queue::follow(const Event& event, const std::function<bool(Fence&)>& wait_on_gpu) {
  if (event.ready()) return;
  Queue& queue = *event.queue_;
  Lock lock(queue.mutex_);
  while (queue.have_run_ < event.ticket_) {
    if (queue.can_run()) queue.run_next(lock);
    else queue.progress_.wait(lock);
  }
  // The lock keeps the job from being retired meanwhile. Most often it is the last.
  const Line& line = queue.in_flight_;
  const Job* job = line.first != nullptr && line.last->ticket_ == event.ticket_ ? line.last : line.first;
  while (job != nullptr && job->ticket_ < event.ticket_) job = job->next_;
  const bool is_over_on_gpu = job == nullptr || job->ticket_ > event.ticket_;
  if (is_over_on_gpu || (job->fence_ != nullptr && wait_on_gpu(*job->fence_))) return;
  lock.unlock();
  finish(event);
}

void Queue::rethrow_failure(const Event& event) {
  if (!event.failures_) return;
  if (const std::exception_ptr error = event.failures_->of(event.ticket_)) std::rethrow_exception(error);
}

std::optional<Event> Queue::ahead_of(const Event& event) {
  if (event.queue_->finished(event.ticket_ - 1)) return std::nullopt;
  Event ahead;
  ahead.queue_ = event.queue_;
  ahead.ticket_ = event.ticket_ - 1;
  return ahead;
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
    if (can_run()) run_next(lock);
    else if (can_complete()) complete_next(lock);
    else work_.wait(lock);
  }
}

void Queue::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  work_.notify_all();
}

void QueueThread::start(std::size_t thread) {
  std::call_once(started_.at(thread), [&] { threads_.at(thread) = std::thread([queue = queue_] { queue->serve(); }); });
}

void QueueThread::wake() {
  start(0);
  queue_->wake();
}

QueueThread::~QueueThread() {
  queue_->close();
  for (std::thread& thread : threads_) {
    if (!thread.joinable()) continue;
    if (jobs_in_progress > 0) thread.detach();
    else thread.join();
  }
}

}  // namespace detail

Stream::Stream() : thread_(std::make_shared<detail::QueueThread>()) {}

bool Event::ready() const { return !queue_ || queue_->finished(ticket_); }

void Event::wait() const {
  if (!queue_) return;
  detail::Queue::finish(*this);
  detail::Queue::rethrow_failure(*this);
}

void Event::on_ready(std::function<void(std::exception_ptr)> done) const {
  if (queue_) queue_->on_finish(*this, std::move(done));
  else done(nullptr);
}

}  // namespace tessera
