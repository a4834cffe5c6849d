// OpenCL devices that take SPIR-V. Their memory is shared virtual memory, so that addresses work as on other GPUs.

#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>

#include "runtime/drivers/gpu/gpu.hpp"
#include "runtime/drivers/opencl/abilities.hpp"
#include "runtime/drivers/opencl/symbols.hpp"

namespace tessera::detail {
namespace {

using Handle = std::unique_ptr<void, int (*)(void*)>;

void check(int status, const char* function) {
  if (status != 0) throw DeviceError("{} failed with the OpenCL error {}", function, status);
}

template <class... Parameters>
void call(const Symbol<int(Parameters...)>& symbol, std::type_identity_t<Parameters>... arguments) {
  check(symbol.function(arguments...), symbol.name);
}

/// Calls a function that returns an object and gives its status through its last parameter.
template <class Signature, class... Arguments>
Handle create(const Symbol<Signature>& symbol, const Symbol<int(void*)>& release, Arguments... arguments) {
  int status = 0;
  void* object = symbol.function(arguments..., &status);
  check(status, symbol.name);
  return {object, release.function};
}

/// The context of all the GPUs of a client.
struct Context {
  OpenclSymbols cl;
  Handle handle{nullptr, nullptr};
  std::mutex arguments;  ///< A kernel holds its arguments until it is queued.
};

class OpenclModule final : public GpuModule {
public:
  /// With `checks_lanes`, each kernel is asked whether it has got the sub-groups that it needs.
  OpenclModule(const OpenclSymbols& cl, Handle program, void* device, bool checks_lanes = false)
      : cl_(cl), program_(std::move(program)), device_(device), checks_lanes_(checks_lanes) {
    const int status = cl.build.function(program_.get(), 1, &device, "", nullptr, nullptr);
    if (status == 0) return;
    std::size_t length = 0;
    call(cl.build_info, program_.get(), device, opencl::build_log, 0, nullptr, &length);
    std::string log(length, '\0');
    call(cl.build_info, program_.get(), device, opencl::build_log, length, log.data(), nullptr);
    throw DeviceError("clBuildProgram failed with the OpenCL error {}: {}", status, log.c_str());
  }

  void* function(const std::string& name) override {
    void* kernel =
        kernels_.emplace_back(create(cl_.create_kernel, cl_.release_kernel, program_.get(), name.c_str())).get();
    if (!checks_lanes_) return kernel;
    int64_t lanes = 0;
    call(cl_.sub_group_info, kernel, device_, opencl::kernel_sub_group_size, sizeof(int64_t), &OpenclAbilities::threads,
         sizeof lanes, &lanes, nullptr);
    if (lanes != OpenclAbilities::lanes)
      throw Unsupported("this OpenCL device lacks sub-groups of {}: it runs {} in sub-groups of {}",
                        OpenclAbilities::lanes, name, lanes);
    return kernel;
  }

private:
  const OpenclSymbols& cl_;
  Handle program_;
  void* device_;
  bool checks_lanes_;
  std::vector<Handle> kernels_;
};

/// OpenCL makes a new event for each place in a queue.
class OpenclEvent final : public GpuEvent {
public:
  explicit OpenclEvent(const OpenclSymbols& cl) : cl_(cl) {}

  void set(Handle marker) {
    const std::scoped_lock lock(mutex_);
    marker_ = std::move(marker);
  }
  std::shared_ptr<void> marker() {
    const std::scoped_lock lock(mutex_);
    return marker_;
  }

  void wait() override {
    const std::shared_ptr<void> held = marker();
    void* event = held.get();
    call(cl_.await, 1, &event);
  }

private:
  const OpenclSymbols& cl_;
  std::mutex mutex_;
  std::shared_ptr<void> marker_;
};

class OpenclStream final : public GpuStream {
public:
  OpenclStream(Context& context, Handle queue)
      : GpuStream(std::make_unique<OpenclEvent>(context.cl)),
        context_(context),
        cl_(context.cl),
        queue_(std::move(queue)) {}

  void launch(const GpuLaunch& launch) override {
    const std::array<std::size_t, 2> local{static_cast<std::size_t>(launch.threads), 1};
    const std::array<std::size_t, 2> global{local[0] * launch.blocks, static_cast<std::size_t>(launch.rows)};
    const std::scoped_lock lock(context_.arguments);
    for (std::size_t n = 0; n < launch.addresses.size(); ++n)
      call(cl_.set_address, launch.function, n, launch.addresses[n]);
    call(cl_.set_value, launch.function, launch.addresses.size(), launch.value.size(), launch.value.data());
    call(cl_.launch, queue_.get(), launch.function, 2, nullptr, global.data(), local.data(), 0, nullptr, nullptr);
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    call(cl_.copy, queue_.get(), 0, to, from, bytes, 0, nullptr, nullptr);
  }

  void clear(void* to, int64_t bytes) override {
    constexpr std::byte zero{};
    call(cl_.fill, queue_.get(), to, &zero, sizeof zero, bytes, 0, nullptr, nullptr);
  }

  void record(GpuEvent& event) override { dynamic_cast<OpenclEvent&>(event).set(mark()); }

  void wait_for(GpuEvent& awaited) override {
    const std::shared_ptr<void> marker = dynamic_cast<OpenclEvent&>(awaited).marker();
    void* event = marker.get();
    call(cl_.wait_for_event, queue_.get(), 1, &event, nullptr);
  }

  void lend(const std::function<void(void*)>& use) override { use(queue_.get()); }
  bool is_idle() override { return finish(), true; }

  /// Unlike `clFinish`, an event tells if the work before it has failed.
  void finish() override {
    const Handle marker = mark();
    void* event = marker.get();
    call(cl_.await, 1, &event);
  }

private:
  Handle mark() {
    void* event = nullptr;
    call(cl_.mark, queue_.get(), 0, nullptr, &event);
    Handle marker(event, cl_.release_event.function);
    call(cl_.flush, queue_.get());
    return marker;
  }

  Context& context_;
  const OpenclSymbols& cl_;
  Handle queue_;
};

/// A list that a device tells. It is empty if the device does not know the question.
template <class T>
std::vector<T> ask(const OpenclSymbols& cl, void* device, unsigned question) {
  std::size_t bytes = 0;
  if (cl.device_info.function(device, question, 0, nullptr, &bytes) != 0) return {};
  std::vector<T> answer(bytes / sizeof(T));
  if (!answer.empty()) call(cl.device_info, device, question, bytes, answer.data(), nullptr);
  return answer;
}

std::string ask_text(const OpenclSymbols& cl, void* device, unsigned question) {
  const std::vector<char> text = ask<char>(cl, device, question);
  return {text.begin(), std::find(text.begin(), text.end(), '\0')};
}

OpenclAbilities abilities_of(const OpenclSymbols& cl, void* device) {
  const auto number = [&](unsigned question) {
    const Dims answer = ask<int64_t>(cl, device, question);
    return answer.empty() ? 0 : answer[0];
  };
  return {.languages = ask_text(cl, device, opencl::il_version),
          .has_shared_virtual_memory = number(opencl::svm_capabilities) != 0,
          .has_f64 = number(opencl::f64_capabilities) != 0,
          .sub_group_sizes = ask<int64_t>(cl, device, opencl::sub_group_sizes),
          .most_threads = number(opencl::most_threads)};
}

/// Why Tessera cannot use a device, or nothing.
std::string unfitness(const OpenclSymbols& cl, void* device) {
  const std::vector<std::string> lacking = abilities_of(cl, device).missing();
  if (lacking.empty()) return {};
  return formatted("'{}' lacks {}", ask_text(cl, device, opencl::device_name), separated(lacking, ", "));
}

class OpenclGpu final : public Gpu {
public:
  OpenclGpu(std::shared_ptr<Context> context, void* device, int64_t number)
      : context_(std::move(context)), cl_(context_->cl), device_(device), abilities_(abilities_of(cl_, device)) {
    ordinal = number;
    target = Topology::opencl().target();
  }

  std::vector<std::string> missing(const TargetDescription& /*wanted*/, std::string_view code) const override {
    return abilities_.missing(code);
  }

  /// The host cannot use shared virtual memory without mapping it, so this is ordinary memory.
  std::shared_ptr<std::byte> allocate_staging(std::size_t bytes) override {
    const auto memory = std::make_shared<std::vector<std::byte>>(bytes);
    return {memory, memory->data()};
  }

  void* allocate(std::size_t bytes, MemoryKind /*kind*/) override {
    return cl_.allocate.function(context_->handle.get(), opencl::read_write, bytes, 0);
  }
  void deallocate(void* data, MemoryKind /*kind*/) noexcept override {
    cl_.free.function(context_->handle.get(), data);
  }

  std::unique_ptr<GpuModule> load(const std::string& code) override {
    return std::make_unique<OpenclModule>(
        cl_, create(cl_.from_spirv, cl_.release_program, context_->handle.get(), code.data(), code.size()), device_,
        abilities_.sub_group_sizes.empty());
  }

  std::unique_ptr<GpuModule> load_moves() override {
    const std::string source = embedded_moves("source");
    const char* text = source.c_str();
    return std::make_unique<OpenclModule>(
        cl_, create(cl_.from_source, cl_.release_program, context_->handle.get(), 1U, &text, nullptr), device_);
  }

  std::unique_ptr<GpuEvent> make_event() override { return std::make_unique<OpenclEvent>(cl_); }

  std::unique_ptr<GpuStream> make_stream() override {
    return std::make_unique<OpenclStream>(
        *context_, create(cl_.create_queue, cl_.release_queue, context_->handle.get(), device_, nullptr));
  }

  std::unique_ptr<GpuStream> borrow_stream(void* given) override {
    if (given == nullptr) return nullptr;
    call(cl_.retain_queue, given);
    return std::make_unique<OpenclStream>(*context_, Handle(given, cl_.release_queue.function));
  }

private:
  std::shared_ptr<Context> context_;
  const OpenclSymbols& cl_;
  void* device_;
  OpenclAbilities abilities_;
};

/// Drivers bring an LLVM of their own. In a process that has another, theirs must keep to its own symbols.
void shield_drivers_from_llvm() {
  if (::dlsym(RTLD_DEFAULT, "LLVMContextCreate") == nullptr) return;
  const char* vendors = std::getenv("OCL_ICD_VENDORS");
  std::error_code ignored;
  for (const auto& entry :
       std::filesystem::directory_iterator(vendors != nullptr ? vendors : "/etc/OpenCL/vendors", ignored)) {
    std::string file;
    if (entry.path().extension() == ".icd" && std::getline(std::ifstream(entry.path()), file))
      ::dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  }
}

/// Those of the first platform that has any, GPUs before other kinds.
std::vector<void*> usable_devices(const OpenclSymbols& cl) {
  constexpr unsigned most = 64;
  std::vector<void*> platforms(most);
  unsigned count = 0;
  platforms.resize(cl.get_platforms.function(most, platforms.data(), &count) == 0 ? std::min(count, most) : 0);
  std::set<std::string> unfit;
  for (const std::uint64_t kind : {opencl::gpu_devices, opencl::all_devices}) {
    for (void* platform : platforms) {
      std::vector<void*> devices(most);
      devices.resize(cl.get_devices.function(platform, kind, most, devices.data(), &count) == 0 ? std::min(count, most)
                                                                                                : 0);
      std::erase_if(devices, [&](void* device) {
        const std::string reason = unfitness(cl, device);
        if (!reason.empty()) unfit.insert(reason);
        return !reason.empty();
      });
      if (!devices.empty()) return devices;
    }
  }
  if (unfit.empty()) throw DeviceError("no OpenCL driver has a device");
  throw DeviceError("no OpenCL device is fit: {}", separated(unfit, "; "));
}

}  // namespace

Gpus open_opencl(const GpuOptions& options, const ChooseGpus& choose) {
  shield_drivers_from_llvm();
  const std::shared_ptr<Context> context(
      new Context{OpenclSymbols(open_library(options, "driver", {"libOpenCL.so.1"}).required("the OpenCL loader"))});
  const OpenclSymbols& cl = context->cl;
  Dims ordinals{0};
  std::vector<void*> devices(1);
  if (options.context != nullptr) {
    call(cl.context_info, options.context, opencl::context_devices, sizeof(void*), static_cast<void*>(devices.data()),
         nullptr);
    if (const std::string reason = unfitness(cl, devices[0]); !reason.empty())
      throw DeviceError("the device of the OpenCL context is not fit: {}", reason);
    call(cl.retain_context, options.context);
    context->handle = {options.context, cl.release_context.function};
  } else {
    devices = usable_devices(cl);
    ordinals = choose(std::ssize(devices));
    devices = pick(devices, ordinals);
    context->handle = create(cl.create_context, cl.release_context, nullptr, static_cast<unsigned>(devices.size()),
                             devices.data(), nullptr, nullptr);
  }
  Gpus gpus;
  for (std::size_t n = 0; n < devices.size(); ++n)
    gpus.push_back(std::make_unique<OpenclGpu>(context, devices[n], ordinals[n]));
  return gpus;
}

}  // namespace tessera::detail
