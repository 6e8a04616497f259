#!/bin/sh
# Checks and measures whorl on this machine's GPU. Try --help.
here=$(cd "$(dirname "$0")" && pwd)
exec "$here/node" "$here/bench/gpu/main.js" "$@"
