#pragma once

#include <deque>

#include "simulator/gpu/memory.hpp"

namespace simulator {

/// What a handle stands for.
struct Object {
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  int gpu = 0;
};

class Capture;

/// Work that runs in order, and only when somebody waits for it.
class Stream final : public Object, public std::enable_shared_from_this<Stream> {
public:
  Stream();
  ~Stream() override;

  /// `run` returns false if it must be tried again later.
  struct Work {
    std::string name;
    std::function<bool(Stream&)> run;
  };
  /// A place in a stream.
  struct Mark {
    std::shared_ptr<Stream> stream;
    int64_t position = 0;
    std::shared_ptr<Horizon> horizon;  ///< Filled in when the stream gets there.
    std::weak_ptr<Capture> capture{};  ///< Instead, it may be at that `position` of a capture.
  };

  void queue(Work work);
  void queue(std::string name, std::function<void(const Task&)> work);
  Mark mark();
  void wait_for(const Mark& mark);
  void declare(std::vector<CheckedBuffer> buffers);

  void drop_work();

  /// Runs its work up to `position`, or until some cannot go on. Returns whether it got there.
  bool advance(int64_t position);
  int64_t position() const { return done_; }
  int64_t end() const { return done_ + std::ssize(queued_); }
  const Horizon& horizon() const { return horizon_; }
  /// For the work that is running.
  Task task();

  /// While it is there, work is kept in it instead of being queued.
  std::shared_ptr<Capture> capture;

private:
  struct Queued {
    Work work;
    std::shared_ptr<const Horizon> after;  ///< What the host had waited for.
  };

  std::size_t number_;
  std::deque<Queued> queued_;
  int64_t done_ = 0;
  Horizon horizon_;
  std::vector<CheckedBuffer> buffers_;
};

}  // namespace simulator
