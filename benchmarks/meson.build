reshard_benchmark = executable(
  'reshard-benchmark',
  files('reshard/chart.cpp', 'reshard/fit.cpp', 'reshard/main.cpp', 'reshard/scenarios.cpp'),
  dependencies: [tessera_runtime_dep, json],
)
test('reshard-benchmark', reshard_benchmark, args: ['--size', '4KiB', '--seconds', '0', '--json'], suite: 'benchmarks')

executable('gpu-run', 'gpu/run.cpp', dependencies: [tessera_runtime_dep, json])

if mpi.found()
  executable('mpi-benchmark', 'mpi.cpp', dependencies: [tessera_runtime_dep, mpi], override_options: ['optimization=2'])
endif

if get_option('compiler')
  executable('attention-benchmark', 'attention.cpp', dependencies: tessera_dep, override_options: ['optimization=1'])
  executable('compile-benchmark', 'compile.cpp', dependencies: tessera_dep, override_options: ['optimization=0'])
  executable('train-benchmark', 'train/benchmark.cpp', dependencies: tessera_dep, override_options: ['optimization=0'])
  executable('weights-benchmark', 'weights.cpp', dependencies: tessera_dep, override_options: ['optimization=0'])
  gpu_workloads = static_library(
    'gpu-workloads',
    files('gpu/llama.cpp', 'gpu/workloads.cpp'),
    dependencies: tessera_dep,
    override_options: ['optimization=0'],
  )
  executable('gpu-pack', 'gpu/pack.cpp', link_with: gpu_workloads, dependencies: [tessera_dep, json], override_options: ['optimization=0'])
  if is_variable('simulator_dep')
    executable(
      'gpu-benchmark',
      files('gpu/benchmark.cpp', 'gpu/counts.cpp', 'gpu/triton.cpp'),
      include_directories: [sources, tests],
      link_with: gpu_workloads,
      dependencies: [tessera_dep, simulator_dep, json],
      override_options: ['optimization=0'],
    )
  endif
  # The loop that measures the peak must become fused multiply-adds in registers.
  executable(
    'kernel-benchmark',
    'kernels.cpp',
    cpp_args: '-ffp-contract=fast',
    dependencies: [tessera_dep, threads, cpp.find_library('dl', required: false)],
    override_options: ['optimization=2'],
  )
endif
