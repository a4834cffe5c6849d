version_define = '-DTESSERA_VERSION="@0@"'.format(meson.project_version())
sources = include_directories('.')
json = dependency('nlohmann_json', include_type: 'system')
xxhash = dependency('libxxhash').partial_dependency(compile_args: true)
threads = dependency('threads')
dl = cpp.find_library('dl', required: false)

exports = ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map', '-Wl,--build-id']
library_options = {
  'include_directories': sources,
  'gnu_symbol_visibility': 'inlineshidden',
  'install': true,
  'install_rpath': '$ORIGIN',
  'soversion': '0',
}

subdir('runtime')

headers_from_libraries = get_option('includedir')
foreach level : get_option('libdir').split('/')
  headers_from_libraries = '..' / headers_from_libraries
endforeach
foreach name : ['TesseraConfig.cmake', 'TesseraConfigVersion.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    configuration: {'VERSION': meson.project_version(), 'HEADERS_FROM_LIBRARIES': headers_from_libraries},
    format: 'cmake@',
    install_dir: get_option('libdir') / 'cmake/Tessera',
  )
endforeach

cli_sources = files(
  'cli/arrays.cpp',
  'cli/compare.cpp',
  'cli/inputs.cpp',
  'cli/main.cpp',
  'cli/npy.cpp',
  'cli/outputs.cpp',
  'cli/plan.cpp',
  'cli/verbs.cpp',
)
if not get_option('compiler')
  cli_sources += files('cli/without_compiler.cpp')
  subdir_done()
endif
cli_sources += files('cli/with_compiler.cpp')

# Meson's own search would take whichever llvm-config comes first.
llvm_config = find_program(get_option('llvm_config'), version: '>=22')
llvm_libdir = run_command(llvm_config, '--libdir', check: true).stdout().strip()
llvm_libraries = []
foreach name : ['MLIR', 'lldELF', 'lldCommon', 'LLVM']
  llvm_libraries += cpp.find_library(name, dirs: llvm_libdir)
endforeach
llvm = declare_dependency(
  compile_args: ['-isystem', run_command(llvm_config, '--includedir', check: true).stdout().strip()],
  dependencies: [llvm_libraries, dependency('zlib'), dependency('libzstd')],
)

part_options = {'include_directories': sources, 'gnu_symbol_visibility': 'inlineshidden'}

passes = static_library(
  'passes',
  files(
    'passes/assign_layouts.cpp',
    'passes/evaluate.cpp',
    'passes/expand.cpp',
    'passes/expand_products.cpp',
    'passes/folder.cpp',
    'passes/lower/assign_buffers.cpp',
    'passes/lower/coalesce.cpp',
    'passes/lower/elements.cpp',
    'passes/lower/expr.cpp',
    'passes/lower/fusion.cpp',
    'passes/lower/gpu/block_model.cpp',
    'passes/lower/gpu/map_threads.cpp',
    'passes/lower/gpu/product_kernel.cpp',
    'passes/lower/group.cpp',
    'passes/lower/isolate_operands.cpp',
    'passes/lower/make_kernel.cpp',
    'passes/lower/make_script.cpp',
    'passes/lower/make_stages.cpp',
    'passes/lower/map_loops.cpp',
    'passes/lower/map_product.cpp',
    'passes/lower/op_stages.cpp',
    'passes/lower/orient_products.cpp',
    'passes/lower/pair_steps.cpp',
    'passes/lower/read_before_updates.cpp',
    'passes/lower/scatter_stages.cpp',
    'passes/lower/stage.cpp',
    'passes/lower/tile_model.cpp',
    'passes/partition/accumulators.cpp',
    'passes/partition/choose.cpp',
    'passes/partition/collectives.cpp',
    'passes/partition/partition.cpp',
    'passes/partition/rearrange.cpp',
    'passes/partition/rules.cpp',
    'passes/partition/tiles.cpp',
    'passes/partition/versions.cpp',
    'passes/partition/views.cpp',
    'passes/partition/windows.cpp',
    'passes/propagate.cpp',
    'passes/rewriter.cpp',
    'passes/simplify.cpp',
    'passes/split_lines.cpp',
    'passes/split_reductions.cpp',
  ),
  cpp_pch: 'passes/pch/passes.hpp',
  dependencies: tessera_headers_dep,
  kwargs: part_options,
)

importer = static_library(
  'import',
  files(
    'import/accuracy.cpp',
    'import/annotations.cpp',
    'import/array_ops.cpp',
    'import/attributes.cpp',
    'import/collective_ops.cpp',
    'import/custom_calls.cpp',
    'import/dialects.cpp',
    'import/dynamic_ops.cpp',
    'import/extra_ops.cpp',
    'import/importer.cpp',
    'import/ports.cpp',
    'import/product_ops.cpp',
    'import/program_ops.cpp',
    'import/stacks.cpp',
    'import/syntax.cpp',
    'import/use.cpp',
  ),
  cpp_pch: 'import/pch/import.hpp',
  dependencies: [tessera_headers_dep, llvm.partial_dependency(compile_args: true)],
  kwargs: part_options,
)

emitter = static_library(
  'emit',
  files(
    'emit/approximations.cpp',
    'emit/functions.cpp',
    'emit/gpu/kernel.cpp',
    'emit/gpu/loops.cpp',
    'emit/gpu/product.cpp',
    'emit/gpu/sort.cpp',
    'emit/kernel.cpp',
    'emit/loops.cpp',
    'emit/product.cpp',
    'emit/scope.cpp',
    'emit/sort.cpp',
    'emit/sums.cpp',
  ),
  cpp_pch: 'emit/pch/emit.hpp',
  dependencies: tessera_headers_dep,
  kwargs: part_options,
)

# These share too few of their many headers for a precompiled one to pay.
backend = static_library(
  'backend',
  files(
    'compiler/builder.cpp',
    'compiler/generate_code.cpp',
    'emit/code.cpp',
    'emit/code_gpu.cpp',
    'emit/gpu_to_llvm.cpp',
    'emit/to_llvm.cpp',
    'targets/amdgpu.cpp',
    'targets/device_library.cpp',
    'targets/host.cpp',
    'targets/link.cpp',
    'targets/llvm_target.cpp',
    'targets/nvptx.cpp',
    'targets/spirv.cpp',
    'targets/tool.cpp',
  ),
  dependencies: [tessera_headers_dep, llvm.partial_dependency(compile_args: true)],
  kwargs: part_options,
)

compiler = shared_library(
  'tessera',
  files(
    'compiler/build_id.cpp',
    'compiler/cache.cpp',
    'compiler/compiler.cpp',
    'compiler/dump.cpp',
    'compiler/fingerprint.cpp',
    'compiler/options.cpp',
    'compiler/pipeline.cpp',
    'compiler/placement.cpp',
  ),
  cpp_pch: 'passes/pch/passes.hpp',
  cpp_args: version_define,
  link_whole: [passes, importer, emitter, backend],
  link_args: exports,
  dependencies: [tessera_runtime_dep, llvm, xxhash, threads],
  kwargs: library_options + {'install_rpath': '$ORIGIN:' + llvm_libdir},
)
tessera_dep = declare_dependency(link_with: compiler, dependencies: tessera_runtime_dep)
meson.override_dependency('tessera', tessera_dep)
pkgconfig.generate(name: 'tessera', description: 'Compiles and runs sharded tensor programs', libraries: ['-L${libdir}', '-ltessera'], requires: 'tessera-runtime')
