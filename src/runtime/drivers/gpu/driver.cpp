// Devices on GPUs, of any vendor. The devices that share a GPU share a stream.

#include "runtime/driver.hpp"

#include "runtime/drivers/gpu/moves.hpp"
#include "runtime/memory.hpp"
#include "runtime/transports/nccl.hpp"

namespace tessera::detail {
namespace {

class GpuDriver final : public Driver, public std::enable_shared_from_this<GpuDriver> {
public:
  /// A GPU with what all executables use on it.
  struct Card {
    std::unique_ptr<Gpu> gpu;
    std::unique_ptr<GpuModule> moves;
    void* move_function;
    std::unique_ptr<GpuStream> copies;
  };

  GpuDriver(Gpus gpus, GpuOptions given, Interval devices) : options(std::move(given)), local(devices) {
    for (std::unique_ptr<Gpu>& gpu : gpus) {
      Card& card = cards.emplace_back(Card{std::move(gpu)});
      if (card.gpu->target != cards[0].gpu->target)
        throw Unsupported("GPU {} is {} and GPU {} is {}; choose GPUs of one kind in GpuOptions::ordinals",
                          cards[0].gpu->ordinal, cards[0].gpu->target.processor, card.gpu->ordinal,
                          card.gpu->target.processor);
      card.moves = card.gpu->load_moves();
      card.move_function = card.moves->function("move");
      card.copies = card.gpu->make_stream(nullptr);
    }
  }

  std::size_t card_of(int64_t device) const { return floor_mod(device - local.begin, std::ssize(cards)); }

  TargetDescription target() const override { return cards[0].gpu->target; }
  std::optional<int64_t> gpu_of(int64_t device) const override { return cards[card_of(device)].gpu->ordinal; }

  std::vector<std::string> missing(const TargetDescription& wanted, std::string_view code) const override {
    const std::string here = target().processor;
    const bool is_binary = code.starts_with("\177ELF") || code.starts_with("\3\2\43\7");
    bool runs = wanted.processor == here;
    if (wanted.platform == "cuda") {
      // PTX is compiled for any later GPU, and a cubin runs on later ones of its generation.
      const auto number = [](const std::string& name) { return parse_count(name.substr(3), "the GPU's architecture"); };
      runs = number(wanted.processor) <= number(here) &&
             (!is_binary || number(wanted.processor) / 10 == number(here) / 10);
    } else if (!is_binary && !code.empty()) {
      return {"an assembler; compile with gpu_code=binary"};
    }
    return runs ? std::vector<std::string>{} : std::vector{"that architecture: it is " + here};
  }

  void copy(void* to, const void* from, int64_t bytes, int64_t device) override {
    if (bytes == 0) return;
    const std::scoped_lock lock(copying_);
    GpuStream& stream = *cards[card_of(device)].copies;
    if (const std::unique_ptr<GpuStream> users = users_stream()) stream.follow(*users);
    stream.copy(to, from, bytes);
    stream.finish();
  }

  std::unique_ptr<GpuStream> users_stream() const {
    return options.stream != nullptr ? cards[0].gpu->make_stream(options.stream) : nullptr;
  }

  std::unique_ptr<Transport> connect(const std::shared_ptr<Network>& network) override {
    return connect_nccl(network, *cards[0].gpu, options);
  }

  std::shared_ptr<Allocator> make_allocator() override;
  std::unique_ptr<Kernels> load(const Script& script) override;

  GpuOptions options;
  Interval local;
  std::vector<Card> cards;

private:
  std::mutex copying_;
};

class GpuMemory final : public Allocator {
public:
  explicit GpuMemory(std::shared_ptr<GpuDriver> driver) : driver_(std::move(driver)) {}

  void* allocate(std::size_t bytes, int64_t device, MemoryKind kind) override {
    return on(device).allocate(bytes, kind);
  }
  void deallocate(void* data, std::size_t /*bytes*/, int64_t device, MemoryKind kind) noexcept override {
    on(device).deallocate(data, kind);
  }

private:
  Gpu& on(int64_t device) const { return *driver_->cards[driver_->card_of(device)].gpu; }

  std::shared_ptr<GpuDriver> driver_;
};

/// For each card, the function of each kernel.
using Functions = std::vector<std::vector<void*>>;

class GpuRunner final : public Runner {
public:
  GpuRunner(const GpuDriver& driver, const Script& script, const Functions& functions, const Crew& crew,
            const BufferTables& tables)
      : driver_(driver),
        script_(script),
        functions_(functions),
        crew_(crew),
        tables_(tables),
        streams_(mapped(driver.cards, [](const GpuDriver::Card& card) { return card.gpu->make_stream(nullptr); })),
        users_(driver.users_stream()),
        threads_(mapped(script.kernels, [](const KernelInfo& kernel) { return kernel.properties.at("threads"); })) {}

  void launch(const Launch& launch, const Dims& members) override {
    for (const int64_t member : members) {
      arguments_.clear();
      for (const int64_t buffer : launch.buffers) arguments_.push_back(tables_[member][buffer]);
      GpuStream& stream = *streams_[card_of(member)];
      if (launch.product && stream.multiply(*launch.product, arguments_)) continue;
      const auto partition = static_cast<std::int32_t>(crew_.partitions[member % std::ssize(crew_.partitions)]);
      stream.launch({functions_[card_of(member)][launch.kernel], script_.kernels[launch.kernel].tasks,
                     threads_[launch.kernel], arguments_, std::as_bytes(std::span(&partition, 1))});
    }
  }

  void copy(const Copy& copy, const Dims& members) override {
    for (const int64_t member : members)
      streams_[card_of(member)]->copy(tables_[member][copy.to], tables_[member][copy.from],
                                      script_.buffers[copy.to].bytes);
  }

  void move(const Wave& wave, const std::vector<bool>& active, bool /*aside*/) override {
    if (wave.moves.empty()) return;
    align_streams();
    for (const Move& move : wave.moves) {
      const std::size_t card = card_of(move.receiver);
      if (active[move.receiver]) queue_move(*streams_[card], driver_.cards[card].move_function, move, tables_);
    }
    align_streams();
  }

  void call(const Dims& members, const std::function<void(int64_t, void*)>& kernel) override {
    for (const int64_t member : members) streams_[card_of(member)]->lend([&](void* stream) { kernel(member, stream); });
  }

  void finish() override {
    std::exception_ptr failure;
    for (const std::unique_ptr<GpuStream>& stream : streams_) {
      try {
        stream->finish();
      } catch (const DeviceError&) {
        if (!failure) failure = std::current_exception();  // The other GPUs may still be writing.
      }
    }
    if (failure) std::rethrow_exception(failure);
  }

  void run(const std::function<void()>& steps, bool fixed) override {
    for (std::size_t n = 0; users_ && n < streams_.size(); ++n) streams_[n]->follow(*users_);
    if (fixed && streams_.size() == 1 && driver_.options.graphs) streams_[0]->replay(tables_, steps);
    else steps();
  }

  GpuStream* stream() override { return streams_[0].get(); }

private:
  std::size_t card_of(int64_t member) const { return driver_.card_of(crew_.devices[member]); }

  /// Moves read the buffers of other GPUs, so all must have written them before, and none may overwrite them early.
  void align_streams() {
    for (std::size_t n = 1; n < streams_.size(); ++n) streams_[0]->follow(*streams_[n]);
    for (std::size_t n = 1; n < streams_.size(); ++n) streams_[n]->follow(*streams_[0]);
  }

  const GpuDriver& driver_;
  const Script& script_;
  const Functions& functions_;
  const Crew& crew_;
  const BufferTables& tables_;
  std::vector<std::unique_ptr<GpuStream>> streams_;  ///< By card.
  std::unique_ptr<GpuStream> users_;
  Dims threads_;  ///< By kernel.
  std::vector<void*> arguments_;
};

class GpuKernels final : public Kernels {
public:
  GpuKernels(const GpuDriver& driver, const Script& script) : driver_(driver), script_(script) {
    for (std::size_t card = 0; !script.kernels.empty() && card < driver.cards.size(); ++card) {
      GpuModule& module = *modules_.emplace_back(driver.cards[card].gpu->load(script.code));
      functions_.push_back(
          mapped(script.kernels, [&](const KernelInfo& kernel) { return module.function(kernel.name); }));
    }
  }

  std::unique_ptr<Runner> make_runner(const Crew& crew, const BufferTables& tables,
                                      const std::shared_ptr<Allocator>& /*allocator*/) const override {
    return std::make_unique<GpuRunner>(driver_, script_, functions_, crew, tables);
  }

private:
  const GpuDriver& driver_;
  const Script& script_;
  std::vector<std::unique_ptr<GpuModule>> modules_;
  Functions functions_;
};

std::shared_ptr<Allocator> GpuDriver::make_allocator() {
  return pooled(std::make_unique<GpuMemory>(shared_from_this()), [this](int64_t device, MemoryKind kind) {
    return static_cast<int64_t>(card_of(device) * memory_kind_names.size()) + static_cast<int64_t>(kind);
  });
}

std::unique_ptr<Kernels> GpuDriver::load(const Script& script) { return std::make_unique<GpuKernels>(*this, script); }

}  // namespace

std::shared_ptr<Driver> make_gpu_driver(std::string_view platform, const GpuOptions& options, DeviceRequest request) {
  for (const auto& [role, file] : options.libraries)
    parse_enum<int>(role, std::array<std::string_view, 3>{"driver", "blas", "collectives"}, "kind of GPU library");
  const auto choose = [&](int64_t count) {
    if (count == 0) throw DeviceError("the {} driver finds no GPU that Tessera can use", platform);
    if (!are_distinct_dims(options.ordinals, count))
      throw ProgramError("the ordinals {} are not different GPUs of the {} that {} finds", list(options.ordinals),
                         count, platform);
    return !options.ordinals.empty() ? options.ordinals
                                     : mapped(sequence(std::min(count, request.local.size()), request.before_on_host),
                                              [&](int64_t n) { return n % count; });
  };
  const auto open = platform == "cuda" ? open_cuda : platform == "hip" ? open_hip : open_opencl;
  return std::make_shared<GpuDriver>(open(options, choose), options, request.local);
}

}  // namespace tessera::detail
