# Each library has its vendor's name, so that this folder on LD_LIBRARY_PATH is all that a program needs.
simulator_options = {
  'include_directories': [sources, tests],
  'override_options': ['optimization=2'],
  'gnu_symbol_visibility': 'inlineshidden',
}

simulator = shared_library(
  'gpu-simulator',
  files(
    'gpu/capture.cpp',
    'gpu/machine.cpp',
    'gpu/memory.cpp',
    'gpu/shadow.cpp',
    'gpu/stream.cpp',
    'ptx/block.cpp',
    'ptx/body.cpp',
    'ptx/convergence.cpp',
    'ptx/line.cpp',
    'ptx/module.cpp',
    'ptx/ops/amd.cpp',
    'ptx/ops/amd_waves.cpp',
    'ptx/ops/atomics.cpp',
    'ptx/ops/conversions.cpp',
    'ptx/ops/copies.cpp',
    'ptx/ops/floats.cpp',
    'ptx/ops/fragments.cpp',
    'ptx/ops/integers.cpp',
    'ptx/ops/lanes.cpp',
    'ptx/ops/matrices.cpp',
    'ptx/ops/memory.cpp',
    'ptx/ops/warpgroups.cpp',
    'ptx/ops/warps.cpp',
    'ptx/order.cpp',
    'ptx/spaces.cpp',
    'ptx/tokens.cpp',
    'ptx/traffic.cpp',
    'ptx/type.cpp',
    'ptx/warp.cpp',
  ),
  cpp_pch: 'pch/simulator.hpp',
  dependencies: [tessera_headers_dep, threads],
  kwargs: simulator_options + {'gnu_symbol_visibility': 'default'},
  cpp_args: '-fno-semantic-interposition',
  link_args: '-Wl,-Bsymbolic-functions',
)

simulated_libraries = []
foreach name, library : {
  'cuda': {'version': '1', 'files': ['api/common.cpp', 'api/cuda.cpp'], 'flags': ['-DSIMULATOR_VENDOR_NAME=TESSERA_CUDA_NAME']},
  'cublasLt': {'version': '13', 'files': ['api/blas.cpp']},
  'nccl': {'version': '2', 'files': ['api/nccl.cpp']},
  'rccl': {'version': '1', 'files': ['api/nccl.cpp']},
  'amdhip64': {
    'version': '7',
    'files': ['api/amd_code.cpp', 'api/common.cpp', 'api/hip.cpp'],
    'flags': ['-DSIMULATOR_VENDOR_NAME=TESSERA_HIP_NAME'],
    'needs': [llvm.partial_dependency(compile_args: true), cpp.find_library('LLVM', dirs: llvm_libdir)],
  },
}
  simulated_libraries += shared_library(
    name,
    library['files'],
    soversion: library['version'],
    cpp_args: library.get('flags', []),
    link_with: simulator,
    dependencies: [tessera_headers_dep, threads, library.get('needs', [])],
    kwargs: simulator_options + {'override_options': ['optimization=1']},
  )
endforeach
simulated_libraries += custom_target(
  input: 'tests/waves.cl',
  output: 'waves.gfx942',
  command: [clang, amd_flags, '-mcpu=gfx942', opencl_flags, '@INPUT@', '-o', '@OUTPUT@'],
  build_by_default: true,
)

alias_target('simulator', simulated_libraries)

simulator_folder = meson.current_build_dir()
simulator_dep = declare_dependency(link_with: simulator, compile_args: '-DTESSERA_SIMULATOR="@0@"'.format(simulator_folder))

count = executable('count', 'count.cpp', include_directories: [sources, tests], dependencies: [tessera_dep, simulator_dep], kwargs: quick)
test('count', files('tests/count.sh'), args: count, depends: simulated_libraries, suite: 'simulator')
