project(
  'tessera',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.0.0',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'optimization=1', 'debug=false', 'pkgconfig.relocatable=true'],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
  # Options are structs with designated initialisers, which leave most members out.
  cpp.get_supported_arguments('-Wno-missing-field-initializers', '-fpch-instantiate-templates'),
  # The reference interpreter must round as the source says.
  '-ffp-contract=off',
  language: 'cpp',
)
if cpp.get_id() == 'clang'
  # The first lets ccache reuse precompiled headers. Without the second, libstdc++ 12's stable_sort warns.
  add_project_arguments('-Xclang', '-fno-pch-timestamp', '-Wno-deprecated-declarations', language: 'cpp')
endif

if get_option('fuzzers')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'cpp')
endif

fmt = dependency('fmt', version: '>=9.1', fallback: ['fmt', 'fmt_dep'], include_type: 'system')
ranges = cpp.has_header('range/v3/version.hpp') ? declare_dependency() : subproject('range-v3').get_variable('range_dep')

tessera_headers_dep = declare_dependency(include_directories: 'include', dependencies: [fmt, ranges])
meson.override_dependency('tessera-headers', tessera_headers_dep)
pkgconfig = import('pkgconfig')
pkgconfig.generate(name: 'tessera-headers', description: 'The value types, the reshard planner and the builder', requires: 'fmt')

subdir('src')

# In the top folder, so that the command is build/tessera.
tessera_command = executable(
  'tessera',
  cli_sources,
  cpp_pch: 'src/pch/cli.hpp',
  cpp_args: version_define,
  include_directories: sources,
  dependencies: [get_option('compiler') ? tessera_dep : tessera_runtime_dep, json, xxhash, dependency('libzip')],
  install: true,
  install_rpath: '$ORIGIN/' + '..' / get_option('libdir'),
)

has_plugin = get_option('compiler') and get_option('pjrt_include') != ''
if has_plugin
  subdir('src/pjrt')
  subdir('python/jax_plugins/tessera')
endif

install_subdir('include/tessera', install_dir: get_option('includedir'))

foreach part : ['examples', 'tests', 'benchmarks']
  if get_option(part) and not meson.is_subproject()
    subdir(part)
  endif
endforeach
