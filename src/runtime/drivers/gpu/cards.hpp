#pragma once

#include "runtime/drivers/driver.hpp"
#include "runtime/drivers/gpu/gpu.hpp"

namespace tessera::detail {

/// A GPU, with the kernel that all executables use on it.
struct Card {
  std::unique_ptr<Gpu> gpu;
  std::unique_ptr<GpuModule> moves;
  void* move_function = nullptr;
};

/// The GPUs of a client. Its devices take them in turn.
struct Cards {
  std::vector<Card> all;
  GpuOptions options;
  Interval devices;

  std::size_t number_of(int64_t device) const { return floor_mod(device - devices.begin, std::ssize(all)); }
  Gpu& gpu_of(int64_t device) const { return *all[number_of(device)].gpu; }

  /// What a card's work starts after: the stream in the options, or else its default stream. Null if it has neither.
  std::unique_ptr<GpuStream> users_stream(std::size_t card) const {
    return all[options.stream != nullptr ? 0 : card].gpu->borrow_stream(options.stream);
  }
};

/// Memory may be freed after a failure, so every stream is waited for before the first failure is thrown.
class FirstFailure {
public:
  template <class Action>
  void attempt(const Action& action) {
    try {
      action();
    } catch (...) {
      if (!failure_) failure_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

private:
  std::exception_ptr failure_;
};

/// `cards` outlives the results.
std::unique_ptr<Kernels> load_gpu_kernels(const Cards& cards, const Script& script);
std::unique_ptr<Fence> make_gpu_fence(const Cards& cards);

}  // namespace tessera::detail
