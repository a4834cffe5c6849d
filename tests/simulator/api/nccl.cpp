// libnccl, between the threads and processes of one machine. A message is a file in the temporary folder. It is sent
// when the stream gets to it, and the send ends only when the receiver has taken it.

#include "runtime/transports/nccl.hpp"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "simulator/api/code.hpp"
#include "simulator/ptx/type.hpp"

namespace simulator {
namespace {

namespace files = std::filesystem;
using tessera::detail::nccl::Id;

constexpr int remote_error = 6;

struct Communicator final : Object, std::enable_shared_from_this<Communicator> {
  /// That of the next message from `sender` to `receiver`, as one of them counts.
  files::path next_file(int sender, int receiver, bool is_sending) {
    const int64_t number = messages[{sender, receiver, is_sending}]++;
    return files::temp_directory_path() / formatted("{}.{}.{}.{}", name, sender, receiver, number);
  }

  std::string name;
  int size = 0;
  int rank = 0;
  int splits = 0;
  bool is_aborted = false;
  std::map<std::tuple<int, int, bool>, int64_t> messages;
};

void post(const files::path& file, std::string_view bytes) {
  const files::path draft = file.string() + ".draft";
  require(!!(std::ofstream(draft, std::ios::binary) << bytes << std::flush), "cannot write {}", draft.string());
  files::rename(draft, file);
}

std::optional<std::string> collect(const files::path& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) return std::nullopt;
  std::string bytes(files::file_size(file), '\0');
  stream.read(bytes.data(), std::ssize(bytes));
  files::remove(file);
  return bytes;
}

struct Transfer {
  std::shared_ptr<Communicator> communicator;
  bool sends;
  int peer;
  Address data;
  int64_t bytes;
  files::path file;  ///< Once it has started.
  bool is_done = false;
  std::optional<std::string> term{};  ///< Of a sum: it is kept here instead of being stored.

  void progress(const Task& task) {
    const int rank = communicator->rank;
    if (file.empty()) {
      file = sends ? communicator->next_file(rank, peer, true) : communicator->next_file(peer, rank, false);
      if (sends)
        post(file, {reinterpret_cast<const char*>(task.read(data, bytes, Task::Unwritten::is_allowed)),
                    static_cast<std::size_t>(bytes)});
    }
    if (communicator->is_aborted) {
      files::remove(file);
      is_done = true;
    } else if (sends) {
      is_done = !files::exists(file);
    } else if (const std::optional<std::string> message = collect(file)) {
      require(std::ssize(*message) == bytes, "rank {} sends {} bytes, and rank {} expects {}", peer, message->size(),
              rank, bytes);
      if (term) term = message;
      else std::memcpy(task.write(data, bytes), message->data(), bytes);
      is_done = true;
    }
  }
};

/// What a group has for one stream. With a type, its terms are added up.
struct Batch {
  std::vector<Transfer> transfers;
  std::optional<ptx::Type> summed;

  bool progress(const Task& task) {
    for (Transfer& transfer : transfers) {
      if (!transfer.is_done) transfer.progress(task);
    }
    if (!std::ranges::all_of(transfers, &Transfer::is_done)) return false;
    if (summed && !transfers[0].communicator->is_aborted) store_sum(task, *summed);
    return true;
  }

  void store_sum(const Task& task, ptx::Type type) const {
    const Transfer& last = transfers.back();
    std::byte* result = task.write(last.data, last.bytes);
    for (int64_t at = 0; at < last.bytes; at += type.bytes()) {
      double total = 0;
      for (const Transfer& any : transfers)
        total += any.term ? type.to_double(type.load(reinterpret_cast<const std::byte*>(any.term->data()) + at)) : 0;
      const Bits bits = type.from_double(total);
      std::memcpy(result + at, &bits, type.bytes());
    }
  }
};

/// What waits for the end of the open group.
struct Group {
  int depth = 0;
  std::map<Stream*, Batch> batches;
  std::vector<std::function<void()>> splits;
};
thread_local Group group;

/// Outside a group, each call is a group of its own.
void queue_unless_grouped() {
  if (group.depth > 0) return;
  for (const std::function<void()>& split : std::exchange(group.splits, {})) split();
  for (auto& [stream, batch] : std::exchange(group.batches, {}))
    stream->queue({"NCCL", [batch = std::move(batch)](Stream& on) mutable { return batch.progress(on.task()); }});
}

void add(void* handle, void* stream_handle, bool sends, int peer, Address data, std::size_t count, int type) {
  auto& communicator = machine().find<Communicator>(handle);
  auto& stream = machine().find<Stream>(stream_handle);
  require(type == tessera::detail::nccl::uint8, "only bytes are simulated");
  require(stream.gpu == communicator.gpu, "the stream is not of the communicator's GPU");
  require(peer >= 0 && peer < communicator.size, "there is no rank {}", peer);
  group.batches[&stream].transfers.push_back(
      {communicator.shared_from_this(), sends, peer, data, static_cast<int64_t>(count)});
}

void make_communicator(void** handle, int gpu, std::string name, int size, int rank) {
  require(rank >= 0 && rank < size, "there is no rank {} among {}", rank, size);
  auto& communicator = machine().make<Communicator>(handle, gpu);
  communicator.name = std::move(name);
  communicator.size = size;
  communicator.rank = rank;
}

/// What each rank has posted.
std::vector<std::string> gather_on_host(Communicator& all) {
  std::vector<std::string> each;
  for (int peer = 0; peer < all.size; ++peer) {
    std::optional<std::string> theirs;
    machine().wait_until(
        [&, file = all.next_file(peer, all.rank, false)] { return (theirs = collect(file)).has_value(); });
    each.push_back(*theirs);
  }
  return each;
}

void finish_split(Communicator& all, int color, int key, void** part) {
  int size = 0;
  int rank = 0;
  const std::vector<std::string> each = gather_on_host(all);
  for (int peer = 0; peer < all.size; ++peer) {
    if (std::stoi(each[peer]) != color) continue;
    ++size;
    if (std::pair(std::stoi(each[peer].substr(each[peer].find(' '))), peer) < std::pair(key, all.rank)) ++rank;
  }
  make_communicator(part, all.gpu, formatted("{}-{}-{}", all.name, all.splits++, color), size, rank);
}

}  // namespace

extern "C" {

const char* nccl_error_text(int code) { return code == remote_error ? "remote process exited" : "invalid usage"; }

int nccl_make_id(Id* id) {
  return machine().serve("make_id", [&] {
    *id = {};
    formatted("simulated-nccl-{}-{:x}", ::getpid(), std::random_device()())
        .copy(id->bytes.data(), id->bytes.size() - 1);
  });
}

int nccl_join(void** communicator, int size, Id id, int rank) {
  return machine().serve("join", [&] {
    const std::string name(id.bytes.data(), ::strnlen(id.bytes.data(), id.bytes.size()));
    require(name.starts_with("simulated-nccl-"), "this is no id");
    const Vendor callers = current_gpus(Vendor::cuda).empty() ? Vendor::hip : Vendor::cuda;
    make_communicator(communicator, machine().current_gpu(callers), name, size, rank);
  });
}

int nccl_split(void* handle, int color, int key, void** part, void* /*config*/) {
  return machine().serve("split", [&] {
    auto& all = machine().find<Communicator>(handle);
    for (int peer = 0; peer < all.size; ++peer)
      post(all.next_file(all.rank, peer, true), formatted("{} {}", color, key));
    group.splits.emplace_back([&all, color, key, part] { finish_split(all, color, key, part); });
    queue_unless_grouped();
  });
}

int nccl_async_error(void* communicator, int* code) {
  return machine().serve("async_error", [&] {
    machine().find<Communicator>(communicator);
    *code = machine().settings.failing == "nccl" ? remote_error : status::success;
  });
}

int nccl_destroy(void* communicator) {
  return machine().serve("destroy_communicator",
                         [&] { machine().destroy(machine().find<Communicator>(communicator)); });
}

int nccl_abort(void* handle) {
  return machine().serve("abort", [&] {
    auto& communicator = machine().find<Communicator>(handle);
    communicator.is_aborted = true;
    machine().destroy(communicator);
  });
}

int nccl_begin_group() {
  return machine().serve("begin_group", [&] { ++group.depth; });
}

int nccl_end_group() {
  return machine().serve("end_group", [&] {
    require(group.depth > 0, "no group is open");
    --group.depth;
    queue_unless_grouped();
  });
}

int nccl_send(const void* data, std::size_t count, int type, int peer, void* communicator, void* stream) {
  return machine().serve("send", [&] {
    add(communicator, stream, true, peer, address_of(data), count, type);
    queue_unless_grouped();
  });
}

int nccl_receive(void* data, std::size_t count, int type, int peer, void* communicator, void* stream) {
  return machine().serve("receive", [&] {
    add(communicator, stream, false, peer, address_of(data), count, type);
    queue_unless_grouped();
  });
}

int nccl_all_gather(const void* from, void* to, std::size_t count, int type, void* communicator, void* stream) {
  return machine().serve("all_gather", [&] {
    const int size = machine().find<Communicator>(communicator).size;
    for (int peer = 0; peer < size; ++peer) add(communicator, stream, true, peer, address_of(from), count, type);
    for (int peer = 0; peer < size; ++peer)
      add(communicator, stream, false, peer, address_of(to) + peer * count, count, type);
    queue_unless_grouped();
  });
}

int nccl_all_reduce(const void* from, void* to, std::size_t count, int type, int op, void* communicator, void* stream) {
  return machine().serve("all_reduce", [&] {
    namespace nccl = tessera::detail::nccl;
    const std::map<int, ptx::Type> types{
        {nccl::float16, ptx::f16}, {nccl::bfloat16, ptx::bf16}, {nccl::float32, ptx::f32}, {nccl::float64, ptx::f64}};
    require(op == nccl::sum && types.contains(type), "only sums of floats are simulated");
    const std::size_t bytes = count * types.at(type).bytes();
    const int size = machine().find<Communicator>(communicator).size;
    Batch& batch = group.batches[&machine().find<Stream>(stream)];
    require(batch.transfers.empty(), "a sum in a group with other work of its stream is not simulated");
    batch.summed = types.at(type);
    for (int peer = 0; peer < size; ++peer) add(communicator, stream, true, peer, address_of(from), bytes, nccl::uint8);
    for (int peer = 0; peer < size; ++peer) {
      add(communicator, stream, false, peer, address_of(to), bytes, nccl::uint8);
      batch.transfers.back().term.emplace();
    }
    queue_unless_grouped();
  });
}

#define EXPORT_NCCL(member, ...) SIMULATOR_EXPORT(nccl_##member, __VA_ARGS__)
TESSERA_NCCL_SYMBOLS(EXPORT_NCCL)
}

}  // namespace simulator
