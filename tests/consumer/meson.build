project('consumer', 'cpp', default_options: ['cpp_std=c++20'])
executable('use-headers', 'headers.cpp', dependencies: dependency('tessera-headers'))
executable('use-runtime', 'runtime.cpp', dependencies: dependency('tessera-runtime'))
