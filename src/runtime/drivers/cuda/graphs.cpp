#include "runtime/drivers/cuda/graphs.hpp"

#include <list>

namespace tessera::detail {
namespace {

/// A pool hands out the same few buffers again and again, so it keeps a graph for each of the last few sets of
/// addresses, and gives the oldest the new ones.
class Graphs final : public Recording {
public:
  Graphs(const CommonGpu& gpu, const CudaSymbols& cuda, void* stream) : gpu_(gpu), cuda_(cuda), stream_(stream) {}

  bool replay(const std::vector<std::vector<std::byte*>>& addresses, const std::function<void()>& steps) override {
    constexpr std::size_t most_graphs = 4;
    auto found = std::ranges::find(graphs_, addresses, &Graph::addresses);
    if (found == graphs_.end()) {
      const CommonGpu::Handle captured = capture(steps);
      if (!captured) return false;
      if (graphs_.size() < most_graphs) graphs_.emplace_back();
      found = std::prev(graphs_.end());
      found->addresses.clear();
      instantiate(found->instance, captured.get());
      found->addresses = addresses;
    }
    graphs_.splice(graphs_.begin(), graphs_, found);
    gpu_.call(cuda_.launch_instance, found->instance.get(), stream_);
    return true;
  }

private:
  struct Graph {
    std::vector<std::vector<std::byte*>> addresses;
    CommonGpu::Handle instance;
  };

  /// Null if another thread has spoilt it by waiting for the whole GPU. Nothing has run then.
  CommonGpu::Handle capture(const std::function<void()>& steps) {
    const CommonGpu::Current current(gpu_);
    gpu_.call(cuda_.begin_capture, stream_, cuda::relaxed_capture);
    std::exception_ptr failure;
    try {
      steps();
    } catch (...) {
      failure = std::current_exception();
    }
    void* graph = nullptr;
    const int status = cuda_.end_capture.function(stream_, &graph);
    if (status == cuda::capture_invalidated) return nullptr;
    CommonGpu::Handle captured = gpu_.own(graph, cuda_.destroy_graph);
    if (failure) std::rethrow_exception(failure);
    gpu_.check(status, cuda_.end_capture.name);
    return captured;
  }

  void instantiate(CommonGpu::Handle& instance, void* graph) {
    alignas(void*) std::array<std::byte, cuda::update_result_bytes> result{};
    if (instance &&
        gpu_.attempt(cuda::update_failure, cuda_.update_instance, instance.get(), graph, result.data()) == 0)
      return;
    void* fresh = nullptr;
    gpu_.call(cuda_.instantiate_graph, &fresh, graph, 0);
    instance = gpu_.own(fresh, cuda_.destroy_instance);
  }

  const CommonGpu& gpu_;
  const CudaSymbols& cuda_;
  void* stream_;
  std::list<Graph> graphs_;  ///< The most recently used first.
};

}  // namespace

std::unique_ptr<Recording> make_graphs(const CommonGpu& gpu, const CudaSymbols& cuda, void* stream) {
  return std::make_unique<Graphs>(gpu, cuda, stream);
}

}  // namespace tessera::detail
