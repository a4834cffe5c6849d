# With python/ of the build folder on its path, Python finds the package here.
plugin_parts = [
  shared_module(
    'tessera-pjrt',
    link_whole: pjrt,
    link_args: pjrt_exports,
    dependencies: [tessera_dep, threads],
    # The wheel has the libraries beside it.
    build_rpath: '$ORIGIN',
  ),
]
foreach name : ['__init__.py', 'callbacks.py', 'eigh.py', 'lowerings.py']
  plugin_parts += import('fs').copyfile(name)
endforeach
alias_target('plugin', plugin_parts)
