// Devices on GPUs, of any vendor.

#include <deque>

#include "runtime/drivers/gpu/copier.hpp"
#include "runtime/memory.hpp"
#include "runtime/transports/nccl.hpp"

namespace tessera::detail {
namespace {

class GpuMemory final : public Allocator {
public:
  explicit GpuMemory(std::shared_ptr<const Cards> cards) : cards_(std::move(cards)) {}

  void* allocate(std::size_t bytes, int64_t device, MemoryKind kind) override {
    return cards_->gpu_of(device).allocate(bytes, kind);
  }
  void deallocate(void* data, std::size_t /*bytes*/, int64_t device, MemoryKind kind) noexcept override {
    cards_->gpu_of(device).deallocate(data, kind);
  }

private:
  std::shared_ptr<const Cards> cards_;
};

std::shared_ptr<const Cards> make_cards(Gpus gpus, const GpuOptions& options, Interval devices) {
  Cards cards{.options = options, .devices = devices};
  for (std::unique_ptr<Gpu>& gpu : gpus) {
    Card& card = cards.all.emplace_back(Card{std::move(gpu)});
    const Gpu& first = *cards.all[0].gpu;
    if (card.gpu->target != first.target)
      throw Unsupported("GPU {} is {} and GPU {} is {}; choose GPUs of one kind in GpuOptions::ordinals", first.ordinal,
                        first.target.processor, card.gpu->ordinal, card.gpu->target.processor);
    card.moves = card.gpu->load_moves();
    card.move_function = card.moves->function("move");
  }
  return std::make_shared<const Cards>(std::move(cards));
}

class GpuDriver final : public Driver {
public:
  explicit GpuDriver(std::shared_ptr<const Cards> cards) : cards_(std::move(cards)) {
    for (std::size_t card = 0; card < cards_->all.size(); ++card) copiers_.emplace_back(*cards_, card);
  }

  TargetDescription target() const override { return cards_->all[0].gpu->target; }
  std::optional<int64_t> gpu_of(int64_t device) const override { return cards_->gpu_of(device).ordinal; }

  std::vector<std::string> missing(const TargetDescription& wanted, std::string_view code) const override {
    for (const Card& card : cards_->all) {
      if (std::vector<std::string> lacking = card.gpu->missing(wanted, code); !lacking.empty()) return lacking;
    }
    return {};
  }

  std::shared_ptr<Allocator> make_allocator() override {
    const auto home = [cards = cards_](int64_t device, MemoryKind kind) {
      return static_cast<int64_t>(cards->number_of(device) * memory_kind_names.size()) + static_cast<int64_t>(kind);
    };
    return pool_ = pooled(std::make_unique<GpuMemory>(cards_), Keeping::working_set, home);
  }

  void copy(void* to, const void* from, int64_t bytes, int64_t device) override {
    copier_of(device).copy(to, from, bytes);
  }
  void clear(std::byte* to, int64_t bytes, int64_t device) override { copier_of(device).clear(to, bytes); }
  Staging* staging(int64_t device) override { return &copier_of(device); }

  std::unique_ptr<Fence> make_fence() override { return make_gpu_fence(*cards_); }

  std::unique_ptr<Kernels> load(const Script& script) override {
    try {
      return load_gpu_kernels(*cards_, script);
    } catch (const GpuFull&) {
      if (!pool_) throw;
      release_kept(*pool_);
      return load_gpu_kernels(*cards_, script);
    }
  }

  std::unique_ptr<Transport> connect(const std::shared_ptr<Network>& network) override {
    return connect_nccl(network, mapped(cards_->all, [](const Card& card) { return card.gpu.get(); }), cards_->options);
  }

private:
  Copier& copier_of(int64_t device) { return copiers_[cards_->number_of(device)]; }

  std::shared_ptr<const Cards> cards_;
  std::deque<Copier> copiers_;  ///< By card.
  std::shared_ptr<Allocator> pool_;
};

/// `choose` gets the number of GPUs, which is not 0, and gives the ordinals to open.
auto open_gpus(std::string_view platform, const GpuOptions& options, const std::function<Dims(int64_t)>& choose) {
  for (const auto& [role, file] : options.libraries)
    parse_enum<int>(role, std::array<std::string_view, 3>{"driver", "blas", "collectives"}, "kind of GPU library");
  const auto open = platform == "cuda" ? open_cuda : platform == "hip" ? open_hip : open_opencl;
  return open(options, [&](int64_t count) {
    if (count == 0) throw DeviceError("the {} driver finds no GPU that Tessera can use", platform);
    return choose(count);
  });
}

}  // namespace

int64_t count_gpus(std::string_view platform, const GpuOptions& options) {
  int64_t found = 1;
  open_gpus(platform, options, [&](int64_t count) {
    found = count;
    return Dims{0};
  });
  return found;
}

std::shared_ptr<Driver> make_gpu_driver(std::string_view platform, const GpuOptions& options, DeviceRequest request) {
  const auto choose = [&](int64_t count) {
    if (!are_distinct_dims(options.ordinals, count))
      throw ProgramError("the ordinals {} are not different GPUs of the {} that {} finds", list(options.ordinals),
                         count, platform);
    return !options.ordinals.empty() ? options.ordinals
                                     : mapped(sequence(std::min(count, request.local.size()), request.before_on_host),
                                              [&](int64_t n) { return n % count; });
  };
  return std::make_shared<GpuDriver>(make_cards(open_gpus(platform, options, choose), options, request.local));
}

}  // namespace tessera::detail
