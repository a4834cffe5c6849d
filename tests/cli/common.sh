# shellcheck shell=bash
# What the tests of the command share. The first argument is the command, and they run in a folder of their own.
tessera=$(realpath "$1")
# shellcheck disable=SC2034
tests=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "failed at line $LINENO"' ERR
cd "$work" || exit

# says STATUS TEXT ARGUMENTS...: the command exits so, and prints that.
says() {
  local status=0
  "$tessera" "${@:3}" >said 2>&1 || status=$?
  if ((status != $1)) || ! grep -q -F -e "$2" said; then
    printf 'tessera %s\nshould exit with %s and say %s, but exits with %s and says:\n' "${*:3}" "$1" "$2" "$status"
    cat said
    return 1
  fi
}
