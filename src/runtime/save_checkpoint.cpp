// All processes write their tiles into one draft of a safetensors file. When all of that is on the disk, the first
// process gives it its name.

#include <nlohmann/json.hpp>
#include <sys/file.h>

#include <tessera/core/axis_algebra.hpp>

#include "runtime/comm/shard_copies.hpp"
#include "runtime/safetensors.hpp"
#include "support/digest.hpp"
#include "support/pending_file.hpp"

namespace tessera {
namespace detail {
namespace {

namespace files = std::filesystem;

constexpr int64_t buffer_bytes = int64_t{1} << 20;  ///< All the memory that a save takes.

struct Contents {
  std::string header;                               ///< With its length in front.
  std::vector<std::pair<Array, int64_t>> arrays{};  ///< With their offsets after it.
};

void check_array(const std::string& name, const Array& array, const Client& client) {
  require(name != safetensors::metadata_key, "an array of a checkpoint cannot be named '{}'", name);
  require(static_cast<bool>(array), "the array '{}' of a checkpoint is empty, or was donated", name);
  require(array.storage()->client.get() == &client.state(), "the array '{}' of a checkpoint is of another client",
          name);
  require(array.spec().sharding().unreduced().empty(), "the array '{}' of a checkpoint is unreduced; reshard it first",
          name);
  if (safetensors::type_names.at(static_cast<std::size_t>(array.type().dtype())).empty())
    throw Unsupported("the array '{}' of a checkpoint is {}, and safetensors has no such type", name, array.type());
}

/// The widest elements come first, so that all are aligned.
Contents contents_of(const NamedArrays& arrays, const std::map<std::string, std::string>& metadata,
                     const Client& client) {
  std::multimap<int64_t, std::string, std::greater<>> by_width;
  for (const auto& [name, array] : arrays) {
    check_array(name, array, client);
    by_width.emplace(element_bytes(array.type().dtype()), name);
  }
  Contents contents;
  nlohmann::json header = nlohmann::json::object();
  if (!metadata.empty()) header[safetensors::metadata_key] = metadata;
  int64_t offset = 0;
  for (const auto& [width, name] : by_width) {
    const TensorType& type = arrays.at(name).type();
    header[name] = {{"dtype", safetensors::type_names.at(static_cast<std::size_t>(type.dtype()))},
                    {"shape", type.shape()},
                    {"data_offsets", Dims{offset, offset + type.bytes()}}};
    contents.arrays.emplace_back(arrays.at(name), offset);
    offset += type.bytes();
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const nlohmann::json::exception& error) {
    throw ProgramError("the names and the metadata of a checkpoint must be UTF-8: {}", error.what());
  }
  const std::uint64_t length = round_up(std::ssize(text), sizeof length);
  require(length <= safetensors::longest_header,
          "the names and the metadata of a checkpoint take {} bytes, over the limit of {}", length,
          safetensors::longest_header);
  text.resize(length, ' ');
  contents.header = std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
  return contents;
}

void seek(const Descriptor& file, int64_t offset) {
  if (::lseek(file.number(), offset, SEEK_SET) < 0) throw_errno("seek in a checkpoint");
}

/// Writes this process's part of one array, a buffer at a time.
class ArrayWriter {
public:
  ArrayWriter(const Array& array, const Descriptor& file, int64_t offset, std::vector<std::byte>& buffer)
      : array_(array), file_(file), offset_(offset), buffer_(buffer), width_(element_bytes(array.type().dtype())) {
    const Sharding& sharding = array.spec().sharding();
    const Axes copies = spare_axes(sharding.mesh(), sharding.used_axes());
    for (int64_t position = 0; position < sharding.mesh().size(); ++position) {
      const int64_t device = sharding.mesh().device(position);
      if (!array.storage()->client->local.contains(device) || coordinate(copies, position) != 0) continue;
      if (Box box = sharding.box(array.type().shape(), device); box.volume() > 0)
        tiles_.emplace(device, std::move(box));
    }
  }

  /// Tiles that make up one box go together, which gives longer runs in the file.
  void run() {
    if (tiles_.empty()) return;
    Box all = tiles_.begin()->second;
    int64_t volume = 0;
    for (const auto& [device, box] : tiles_) {
      volume += box.volume();
      for (std::size_t d = 0; d < box.dims.size(); ++d)
        all.dims[d] = {std::min(all.dims[d].begin, box.dims[d].begin), std::max(all.dims[d].end, box.dims[d].end)};
    }
    if (volume == all.volume()) return write(all);
    for (const auto& [device, box] : tiles_) write(box);
  }

private:
  void write(const Box& box) {
    if (box.volume() * width_ <= std::ssize(buffer_)) {
      fill_buffer(box);
      return write_buffer(box);
    }
    const auto dim = std::ranges::find_if(box.dims, [](Interval along) { return along.size() > 1; }) - box.dims.begin();
    const Interval whole = box.dims[dim];
    const int64_t middle = whole.begin + whole.size() / 2;
    for (const Interval half : {Interval{whole.begin, middle}, Interval{middle, whole.end}}) {
      Box part = box;
      part.dims[dim] = half;
      write(part);
    }
  }

  void fill_buffer(const Box& box) {
    const Dims strides = row_major_strides(box.shape());
    for (const auto& [device, tile] : tiles_) {
      const Box common = intersect(box, tile);
      if (common.volume() == 0) continue;
      Dims in_tile = common.origin();
      for (std::size_t d = 0; d < in_tile.size(); ++d)
        in_tile[d] += array_.spec().sharding().dims()[d].halo.low - tile.dims[d].begin;
      const int64_t start = inner_product(common.origin(), strides) - inner_product(box.origin(), strides);
      read_shard(*array_.storage(), device,
                 {Box::at(in_tile, common.shape()), buffer_.data() + start * width_, array_.type().dtype(), strides});
    }
  }

  void write_buffer(const Box& box) const {
    const Dims& shape = array_.type().shape();
    const Dims strides = row_major_strides(shape);
    Dims runs = box.shape();
    for (int64_t d = std::ssize(shape) - 1; d >= 0 && std::exchange(runs[d], 1) == shape[d]; --d) {
    }
    const int64_t run_bytes = box.volume() / product(runs) * width_;
    const int64_t first = inner_product(box.origin(), strides);
    const char* next = reinterpret_cast<const char*>(buffer_.data());
    for_each_index(runs, [&](const Dims& run) {
      seek(file_, offset_ + (first + inner_product(run, strides)) * width_);
      file_.write({next, static_cast<std::size_t>(run_bytes)});
      next += run_bytes;
    });
  }

  const Array& array_;
  const Descriptor& file_;
  int64_t offset_;
  std::vector<std::byte>& buffer_;
  int64_t width_;
  std::map<int64_t, Box> tiles_;  ///< By device. Of copies, only the first counts.
};

void write_tiles(const Contents& contents, const std::string& draft, const std::string& path) {
  const int number = ::open(draft.c_str(), O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
  if (number < 0 && errno == ENOENT) throw DeviceError("cannot write {}: the processes do not share its folder", path);
  const Descriptor file(number, "write " + path);
  std::vector<std::byte> buffer(buffer_bytes);
  for (const auto& [array, offset] : contents.arrays) {
    const std::shared_ptr<void> loan = array.lend();
    array.ready().wait();
    ArrayWriter(array, file, std::ssize(contents.header) + offset, buffer).run();
  }
  if (::fsync(file.number()) != 0) throw_errno("write " + path);
}

/// What the first process keeps of the file until it has its name. Its lock tells that the save is alive.
class Unfinished {
public:
  Unfinished(const files::path& path, std::string_view header)
      : pending_(prepared(path)), file_(created(pending_, path)) {
    ::flock(file_.number(), LOCK_EX | LOCK_NB);
    remove_abandoned();
    file_.write(header);
  }

  const std::string& path() const { return pending_.draft(); }

  void commit() const {
    pending_.finish(file_);
    if (::fsync(file_.number()) != 0) throw_errno("write " + path());
    pending_.commit();
    const Descriptor entries(::open(folder().c_str(), O_RDONLY | O_CLOEXEC), "open " + folder().string());
    ::fsync(entries.number());  // Some file systems cannot. The old file or the new one is there in any case.
  }

private:
  static std::string prepared(const files::path& path) {
    std::error_code ignored;
    const bool is_folder = !path.has_filename() || files::is_directory(path, ignored);
    const files::path file = files::absolute(is_folder ? path / safetensors::usual_name : path, ignored);
    make_folder(file.parent_path());
    return file;
  }
  static Descriptor created(const PendingFile& pending, const files::path& path) {
    require(!pending.draft().empty(), "a checkpoint must be a file, and {} is something else", path.string());
    return pending.create();
  }

  files::path folder() const { return files::path(path()).parent_path(); }

  /// Saves that were killed leave their drafts, which would fill the disk.
  void remove_abandoned() const {
    std::error_code error;
    for (files::directory_iterator at(folder(), error); !error && at != files::directory_iterator();
         at.increment(error)) {
      if (!pending_.is_other_draft(at->path().filename())) continue;
      const int number = ::open(at->path().c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
      if (number < 0) continue;
      const Descriptor other(number, {});
      if (::flock(number, LOCK_EX | LOCK_NB) == 0) ::unlink(at->path().c_str());
    }
  }

  PendingFile pending_;
  Descriptor file_;
};

/// Runs `step` on every process, and returns what each returned. If one throws, all do, and the cluster stays usable.
std::vector<std::string> together(const std::optional<Cluster>& cluster, const std::function<std::string()>& step) {
  if (!cluster) return {step()};
  constexpr char worked = '+';
  constexpr char failed = '-';
  std::string own;
  std::exception_ptr fault;
  try {
    own = worked + step();
  } catch (const std::exception& error) {
    fault = std::current_exception();
    own = failed + std::string(error.what());
  }
  std::vector<std::string> all = cluster->all_gather(own);
  if (fault) std::rethrow_exception(fault);
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].front() == failed) throw DeviceError("process {}: {}", rank, all[rank].substr(1));
    all[rank].erase(0, 1);
  }
  return all;
}

}  // namespace
}  // namespace detail

void Client::save_checkpoint(const std::string& path, const NamedArrays& arrays,
                             const std::map<std::string, std::string>& metadata) const {
  const bool is_first = !cluster_ || cluster_->rank() == 0;
  detail::Contents contents;
  const std::vector<std::string> digests = detail::together(cluster_, [&] {
    detail::require(!path.empty(), "a checkpoint needs a path");
    contents = detail::contents_of(arrays, metadata, *this);
    std::string description = contents.header;
    for (const auto& [name, array] : arrays) description += array.spec().sharding().to_string();
    return detail::digest(description);
  });
  detail::require(std::ranges::count(digests, digests[0]) == std::ssize(digests),
                  "the processes differ in the names, types, shardings or metadata that they save to {}", path);

  std::optional<detail::Unfinished> draft;
  const std::string draft_path =
      detail::together(cluster_, [&] { return is_first ? draft.emplace(path, contents.header).path() : ""; })[0];
  detail::together(cluster_, [&] {
    detail::write_tiles(contents, draft_path, path);
    return "";
  });
  detail::together(cluster_, [&] {
    if (draft) draft->commit();
    return "";
  });
}

}  // namespace tessera
