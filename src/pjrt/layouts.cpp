// PJRT's extension for layouts, which it takes as XLA's text.

#include <xla/pjrt/c/pjrt_c_api_layouts_extension.h>

#include "pjrt/buffers.hpp"
#include "pjrt/types.hpp"

struct PJRT_Layouts_MemoryLayout {
  tessera::Layout layout;
  PJRT_Buffer_Type element;
};

struct PJRT_Layouts_SerializedLayout {
  std::string text;
};

namespace tessera::pjrt {

void serve_layouts(PJRT_Api& api) {
  // A newer framework looks at the entries that it has added without asking for the size.
  constexpr std::size_t room_for_newer = 16;
  static struct {
    PJRT_Layouts_Extension known{.struct_size = PJRT_Layouts_Extension_STRUCT_SIZE,
                                 .type = PJRT_Extension_Type_Layouts};
    std::array<void*, room_for_newer> newer{};
  } extension;
  PJRT_Layouts_Extension& layouts = extension.known;
  api.extension_start = reinterpret_cast<PJRT_Extension_Base*>(&layouts);

  serve(layouts.PJRT_Layouts_MemoryLayout_Destroy, [](auto& args) { delete args.layout; });
  serve(layouts.PJRT_Layouts_MemoryLayout_Serialize, [](auto& args) {
    std::string text = args.layout->layout.to_string();
    if (is_half_byte(args.layout->element)) text.insert(text.size() - 1, ":E(4)");
    args.serialized_layout = new PJRT_Layouts_SerializedLayout{text};
    args.serialized_layout_deleter = [](PJRT_Layouts_SerializedLayout* serialized) { delete serialized; };
    show(args.serialized_layout->text, args.serialized_bytes, args.serialized_bytes_size);
  });
  serve(layouts.PJRT_Layouts_PJRT_Client_GetDefaultLayout, [](auto& args) {
    args.layout = new PJRT_Layouts_MemoryLayout{Layout::row_major(static_cast<std::int64_t>(args.num_dims)), args.type};
  });
  serve(layouts.PJRT_Layouts_PJRT_Buffer_MemoryLayout, [](auto& args) {
    args.layout = new PJRT_Layouts_MemoryLayout{args.buffer->spec().layout(), element_of(args.buffer->type().dtype())};
  });
  serve(api.PJRT_Buffer_GetMemoryLayout, [](auto& args) {
    args.layout.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
    args.layout.tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE};
    show(args.buffer->spec().layout().minor_to_major(), args.layout.tiled.minor_to_major,
         args.layout.tiled.minor_to_major_size);
  });
}

}  // namespace tessera::pjrt
