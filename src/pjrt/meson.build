pjrt_headers = declare_dependency(compile_args: ['-isystem', get_option('pjrt_include')])
cpp.has_header('xla/pjrt/c/pjrt_c_api.h', dependencies: pjrt_headers, required: true)
cpp.has_header('protozero/pbf_reader.hpp', required: true)

pjrt_exports = '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'
pjrt = static_library(
  'pjrt',
  files(
    'buffers.cpp',
    'build_options.cpp',
    'calls.cpp',
    'client.cpp',
    'compilation.cpp',
    'entry.cpp',
    'events.cpp',
    'executables.cpp',
    'layouts.cpp',
    'python_calls.cpp',
    'signature.cpp',
    'topologies.cpp',
    'transfers.cpp',
    'types.cpp',
  ),
  cpp_pch: '../pch/pjrt.hpp',
  cpp_args: version_define,
  dependencies: [tessera_headers_dep, pjrt_headers],
  kwargs: part_options,
)
