#pragma once

#include <condition_variable>
#include <mutex>

#include "pjrt/entry.hpp"

namespace tessera::pjrt {

using Listener = std::function<void(std::exception_ptr)>;

/// The end of something that is no call, such as a copy to the host. Its functions are those of Event.
class Signal {
public:
  void end(const std::exception_ptr& failure = nullptr);

  bool ready() const;
  void wait() const;
  void on_ready(Listener done);

private:
  mutable std::mutex mutex_;
  mutable std::condition_variable ended_;
  bool has_ended_ = false;
  std::exception_ptr failure_;
  std::vector<Listener> listeners_;
};

}  // namespace tessera::pjrt

struct PJRT_Event {
  tessera::Event call{};
  std::shared_ptr<tessera::pjrt::Signal> signal{};  ///< If there is one, it stands in the place of `call`.
};
