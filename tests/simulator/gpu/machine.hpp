#pragma once

// The state that the simulated libraries of a process share.

#include <mutex>
#include <unordered_map>

#include "simulator/gpu/stream.hpp"
#include "simulator/simulator.hpp"

namespace simulator {

enum class Vendor : std::uint8_t { cuda, hip };

/// The GPUs that a thread has made current, the last one on top. HIP keeps at most one.
std::vector<int>& current_gpus(Vendor vendor);

class Machine {
public:
  Machine();

  /// Counts a call, fails it if the settings say so, and otherwise runs `body` under the lock. That returns a status
  /// or nothing.
  template <class Body>
  int serve(const char* name, const Body& body) {
    if constexpr (std::is_void_v<decltype(body())>) {
      return serve_call(name, [&] {
        body();
        return status::success;
      });
    } else {
      return serve_call(name, body);
    }
  }
  /// Likewise for what is no call of a vendor's function.
  int serve_unseen(const std::function<void()>& body);
  /// Records a fault, and returns its status.
  int report(std::string_view place, const Fault& fault);
  void count_launch(const Counts& counts);
  bool is_sampling() const { return settings.sampled_blocks > 0; }

  int current_gpu(Vendor vendor) const;

  /// A new object of `gpu`, whose handle is stored in `handle`.
  template <class T, class... Arguments>
  T& make(void** handle, int gpu, Arguments&&... arguments) {
    const auto object = std::make_shared<T>(std::forward<Arguments>(arguments)...);
    object->gpu = gpu;
    *handle = static_cast<Object*>(object.get());
    objects_[*handle] = object;
    ++record.live;
    return *object;
  }
  template <class T>
  T& find(void* handle) const {
    const auto found = objects_.find(handle);
    T* object = found != objects_.end() ? dynamic_cast<T*>(found->second.get()) : nullptr;
    require(object != nullptr, "a handle is not live, or of another kind");
    return *object;
  }
  /// It must be of the current GPU.
  template <class T>
  T& find(void* handle, Vendor vendor) const {
    T& object = find<T>(handle);
    require(object.gpu == current_gpu(vendor), "a handle belongs to another GPU");
    return object;
  }
  void destroy(const Object& object);
  /// Null is the current GPU's default stream.
  Stream& stream(void* handle, Vendor vendor);

  /// Lets other threads and streams go on until `done` holds.
  void wait_until(const std::function<bool()>& done);
  /// The host waits for the work before `mark`. Returns the status of its GPU.
  int wait_for(const Stream::Mark& mark);
  /// The host has learnt that the work in `horizon` has ended.
  void tell_host(const Horizon& horizon);

  std::mutex mutex;
  Settings settings;
  Record record;
  Memory memory;
  Time clock = 1;
  std::map<int, int> faults;              ///< By GPU. Once it is not `success`, the GPU runs nothing more.
  std::vector<Stream*> streams{nullptr};  ///< By their numbers in stamps. The first is the host.
  std::shared_ptr<const Horizon> host_horizon;
  bool is_initialised = false;
  std::map<std::pair<std::shared_ptr<const void>, std::array<int64_t, 3>>, Counts>
      known_counts;  ///< By kernel and grid.

private:
  int serve_call(const char* name, const std::function<int()>& body);

  std::unordered_map<const void*, std::shared_ptr<Object>> objects_;
  std::map<int, std::shared_ptr<Stream>> default_streams_;
};

Machine& machine();

}  // namespace simulator
