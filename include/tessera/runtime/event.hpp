#pragma once

#include <exception>
#include <memory>

#include <tessera/core/api.hpp>

namespace tessera {

namespace detail {
class Failures;
class Queue;
class QueueThread;
}  // namespace detail

/// The end of some work. A default Event has ended.
class TESSERA_API Event {
public:
  Event() = default;

  bool ready() const;
  /// Throws what the work threw. The waiting thread may do the work itself.
  void wait() const;
  /// Calls `done` when the work has ended, with its exception or null. It may run on any thread, and must neither
  /// throw nor wait for later work.
  void on_ready(std::function<void(std::exception_ptr)> done) const;
  /// Whether both are the end of the same work.
  bool operator==(const Event& other) const { return queue_ == other.queue_ && ticket_ == other.ticket_; }

  /// For the library; not part of the stable interface.
  const detail::Queue* queue() const { return queue_.get(); }

private:
  friend class detail::Queue;
  std::shared_ptr<detail::Queue> queue_;
  std::shared_ptr<const detail::Failures> failures_;
  std::uint64_t ticket_ = 0;
};

/// Calls on one stream run in order; calls on different streams may overlap. Arrays order their own uses across
/// streams. The last copy of a stream waits for its work when it is destroyed, unless a call or a callback destroys it.
class TESSERA_API Stream {
public:
  Stream();

  /// For the library; not part of the stable interface.
  detail::QueueThread& thread() const { return *thread_; }

private:
  std::shared_ptr<detail::QueueThread> thread_;
};

}  // namespace tessera
