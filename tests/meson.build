tests = include_directories('.')

support = static_library(
  'test-support',
  files(
    '../src/passes/evaluate.cpp',
    '../src/passes/interpret.cpp',
    '../src/passes/interpret_op.cpp',
    'support/generator.cpp',
    'support/harness.cpp',
  ),
  include_directories: [sources, tests],
  dependencies: tessera_dep,
)
support_dep = declare_dependency(link_with: support, include_directories: [sources, tests], dependencies: tessera_dep)

generate = executable('generate', 'generate.cpp', dependencies: support_dep)
