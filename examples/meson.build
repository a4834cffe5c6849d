if not get_option('compiler')
  subdir_done()
endif

foreach name : ['chunked_ring', 'decoder', 'mlp', 'ring_attention', 'stencil', 'transformer_block']
  # They only build programs, so optimising them would just lengthen the build.
  test(name, executable(name, name + '.cpp', dependencies: tessera_dep, override_options: ['optimization=0']), suite: 'examples')
endforeach
