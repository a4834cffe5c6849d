#pragma once

#include "runtime/comm/transfers.hpp"

namespace tessera::detail {

class Frame;
class Invocation;

/// Objects that are kept for reuse, so that a repeated call allocates nothing.
template <class T>
class Spares {
public:
  /// The last one given that `suits`, or a new one.
  template <class Suits, class... Arguments>
  std::unique_ptr<T> take(const Suits& suits, Arguments&... arguments) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::find_if(spares_.rbegin(), spares_.rend(), [&](const auto& spare) { return suits(*spare); });
    if (found == spares_.rend()) {
      spares_.reserve(++made_);
      return std::make_unique<T>(arguments...);
    }
    std::unique_ptr<T> spare = std::move(*found);
    spares_.erase(std::prev(found.base()));
    return spare;
  }

  void give(std::unique_ptr<T> spare) noexcept {
    const std::scoped_lock lock(mutex_);
    spares_.push_back(std::move(spare));
  }

private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<T>> spares_;
  std::size_t made_ = 0;
};

/// An executable with its kernels loaded and its exchanges expanded. It does not change, apart from its spares.
class LoadedImage {
public:
  /// What a Step needs to run.
  struct Prepared {
    const Step* step = nullptr;
    int64_t number = 0;
    std::unique_ptr<const Transfers> transfers;
    CustomKernel custom;
    bool communicates = false;  ///< Itself, or in its blocks.
    bool runs_aside = false;    ///< On another thread or stream, beside the steps that do not wait for it.
    int64_t flops = 0;          ///< Of all local devices, as is `bytes`.
    int64_t bytes = 0;
  };

  /// A parameter or result.
  struct Binding {
    std::shared_ptr<const ArraySpec> spec;
    int64_t shard_bytes = 0;
    int64_t buffer = -1;           ///< If a step uses it.
    Dims members;                  ///< Of the assignment, by position in its mesh.
    std::optional<int64_t> donor;  ///< Of a result: the parameter whose memory it takes.
  };

  LoadedImage(std::shared_ptr<const ClientState> owner, Executable source, const LoadOptions& options);
  LoadedImage(const LoadedImage&) = delete;
  LoadedImage& operator=(const LoadedImage&) = delete;
  ~LoadedImage();

  std::shared_ptr<const ClientState> client;
  Executable executable;
  const Script& script;
  const Assignment& assignment;
  Dims local_members;
  std::unique_ptr<Kernels> kernels;
  std::vector<std::vector<Prepared>> blocks;

  std::vector<Binding> parameters;
  std::vector<Binding> results;
  std::map<std::optional<int64_t>, std::vector<std::shared_ptr<std::byte>>> constants;  ///< By GPU.
  int64_t box_bytes = 0;
  bool brief = true;  ///< A call takes less time than handing it to another thread.
  /// By block: it always queues the same work, and not too much, and the host has no part in that.
  std::vector<bool> is_fixed;
  bool only_communicates = true;
  bool stays_in_flight = false;  ///< A call is only queued on GPUs, and the next is queued behind it.

  Spares<Frame> frames;
  Spares<Invocation> invocations;

private:
  std::shared_ptr<std::byte> load_constant(const SharedBytes& constant, int64_t device) const;
  void prepare_steps(const LoadOptions& options);
  void prepare_moves();
  Prepared prepare(const Step& step, const LoadOptions& options);
  std::vector<Binding> bind(const std::vector<NamedSpec>& ports, Buffer::Kind kind) const;
};

}  // namespace tessera::detail
