#include "pjrt/events.hpp"

namespace tessera::pjrt {

void Signal::end(const std::exception_ptr& failure) {
  std::unique_lock lock(mutex_);
  has_ended_ = true;
  failure_ = failure;
  const std::vector<Listener> listeners = std::move(listeners_);
  ended_.notify_all();
  lock.unlock();
  for (const Listener& done : listeners) done(failure);
}

bool Signal::ready() const {
  const std::scoped_lock lock(mutex_);
  return has_ended_;
}

void Signal::wait() const {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return has_ended_; });
  if (failure_) std::rethrow_exception(failure_);
}

void Signal::on_ready(Listener done) {
  std::unique_lock lock(mutex_);
  if (!has_ended_) return listeners_.push_back(std::move(done));
  lock.unlock();
  done(failure_);
}

void serve_events(PJRT_Api& api) {
  const auto wait = [](auto& args) { args.event->signal ? args.event->signal->wait() : args.event->call.wait(); };
  serve(api.PJRT_Event_Await, wait);
  serve(api.PJRT_Event_Error, wait);
  serve(api.PJRT_Event_Destroy, [](auto& args) { delete args.event; });
  serve(api.PJRT_Event_IsReady, [](auto& args) {
    args.is_ready = args.event->signal ? args.event->signal->ready() : args.event->call.ready();
  });
  serve(api.PJRT_Event_OnReady, [](auto& args) {
    const auto done = [callback = args.callback, user = args.user_arg](const std::exception_ptr& failure) {
      callback(error_of(failure), user);
    };
    // The callback may destroy the event.
    const PJRT_Event event = *args.event;
    event.signal ? event.signal->on_ready(done) : event.call.on_ready(done);
  });
}

}  // namespace tessera::pjrt
