#!/usr/bin/env bash
# Runs the Windows Python that `make test-windows` installs, under Wine.
set -o pipefail
folder=$(realpath "$(dirname "$0")/../../build/windows")
export WINEPREFIX=$folder/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree=;mshtml=;winedbg.exe=;ucrtbase=n,b'
export WINEPATH="Z:$folder/python/Library/bin;Z:$folder/python/Scripts"
export PYTHONSAFEPATH=1  # The installed wheel is tested, and not the clone.
unset PYTHONDONTWRITEBYTECODE
# Under Wine, Python cannot start unless its standard streams are pipes or a terminal.
true | wine "$folder/python/python.exe" "$@" 2>&1 | cat
