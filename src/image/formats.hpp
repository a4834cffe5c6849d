#pragma once

// The bodies of saved executables. file.cpp has the header in front of them.

#include "image/image.hpp"

namespace tessera::detail {

/// A body of format 2, in pieces that refer to the image: the schema's part, and then the code and the constants.
/// Each starts at a multiple of `buffer_alignment`.
struct Body2 {
  std::string table;
  std::vector<std::string_view> data;  ///< With the padding.
};
Body2 write_format2(const Image& image);

/// The constants of the result share `body`, which is aligned as a buffer.
Image read_format2(const SharedBytes& body);
Image read_format1(std::string_view body);

/// The features that a file names for an element type, and for a kind of step.
inline std::string type_feature(DType dtype) { return formatted("element type {}", dtype); }
inline std::string step_feature(std::string_view kind) { return formatted("step {}", kind); }

[[noreturn]] inline void refuse_corrupt(std::string_view part) {
  throw ProgramError("the executable is corrupt: it has a wrong {}", part);
}

}  // namespace tessera::detail
