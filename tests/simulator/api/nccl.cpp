// libnccl, between the threads and processes of one machine. A message is a file in the temporary folder. It is sent
// when the stream gets to it, and the send ends only when the receiver has taken it.

#include "runtime/transports/nccl.hpp"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "simulator/api/code.hpp"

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
      std::memcpy(task.write(data, bytes), message->data(), bytes);
      is_done = true;
    }
  }
};

/// The transfers of the open group, by their streams.
struct Group {
  int depth = 0;
  std::map<Stream*, std::vector<Transfer>> transfers;
};
thread_local Group group;

/// Outside a group, each call is a group of its own.
void queue_unless_grouped() {
  if (group.depth > 0) return;
  for (auto& [stream, transfers] : std::exchange(group.transfers, {})) {
    stream->queue({"NCCL", [transfers = std::move(transfers)](Stream& on) mutable {
                     for (Transfer& transfer : transfers) {
                       if (!transfer.is_done) transfer.progress(on.task());
                     }
                     return std::all_of(transfers.begin(), transfers.end(), std::mem_fn(&Transfer::is_done));
                   }});
  }
}

void add(void* handle, void* stream_handle, bool sends, int peer, Address data, std::size_t count, int type) {
  auto& communicator = machine().find<Communicator>(handle);
  auto& stream = machine().find<Stream>(stream_handle);
  require(type == tessera::detail::nccl::uint8, "only bytes are simulated");
  require(stream.gpu == communicator.gpu, "the stream is not of the communicator's GPU");
  require(peer >= 0 && peer < communicator.size, "there is no rank {}", peer);
  group.transfers[&stream].push_back({communicator.shared_from_this(), sends, peer, data, static_cast<int64_t>(count)});
}

void make_communicator(void** handle, int gpu, std::string name, int size, int rank) {
  require(rank >= 0 && rank < size, "there is no rank {} among {}", rank, size);
  auto& communicator = machine().make<Communicator>(handle, gpu);
  communicator.name = std::move(name);
  communicator.size = size;
  communicator.rank = rank;
}

/// What each rank gives, now.
std::vector<std::string> gather_on_host(Communicator& all, const std::string& mine) {
  for (int peer = 0; peer < all.size; ++peer) post(all.next_file(all.rank, peer, true), mine);
  std::vector<std::string> each;
  for (int peer = 0; peer < all.size; ++peer) {
    std::optional<std::string> theirs;
    machine().wait_until(
        [&, file = all.next_file(peer, all.rank, false)] { return (theirs = collect(file)).has_value(); });
    each.push_back(*theirs);
  }
  return each;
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
    int size = 0;
    int rank = 0;
    const std::vector<std::string> each = gather_on_host(all, formatted("{} {}", color, key));
    for (int peer = 0; peer < all.size; ++peer) {
      if (std::stoi(each[peer]) != color) continue;
      ++size;
      if (std::pair(std::stoi(each[peer].substr(each[peer].find(' '))), peer) < std::pair(key, all.rank)) ++rank;
    }
    make_communicator(part, all.gpu, formatted("{}-{}-{}", all.name, all.splits++, color), size, rank);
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

#define EXPORT_NCCL(member, ...) SIMULATOR_EXPORT(nccl_##member, __VA_ARGS__)
TESSERA_NCCL_SYMBOLS(EXPORT_NCCL)
}

}  // namespace simulator
