#!/usr/bin/env bash
# Installs this checkout's wheel into Python for Windows, and runs that with the given arguments.
# The first call creates .venv-windows. It needs micromamba, and root access if Wine is missing.
set -euo pipefail
cd "$(dirname "$0")/../.."
readonly ROOT=$PWD/.venv-windows
readonly PYTHON_VERSION=$(<.python-version)

export WINEPREFIX=$ROOT/wine WINEDEBUG=-all LC_ALL=C.UTF-8
export WINEDLLOVERRIDES='winedbg.exe,winemenubuilder.exe,mscoree,mshtml=d'
# Wine 8 lacks functions of the C runtime, so the DLLs that come with Python are used.
WINEDLLOVERRIDES+=';ucrtbase,concrt140,vcomp140,vcruntime140,vcruntime140_1'
WINEDLLOVERRIDES+=',msvcp140,msvcp140_1,msvcp140_2,msvcp140_atomic_wait=n,b'
export KMP_AFFINITY=disabled # Wine 8 lacks the NUMA functions
export VIDREC_TEST_SECOND_DRIVE=D:/
# Without cached bytecode, every process would compile PyTorch's source again.
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

# Python needs a valid standard input. A path in SSL_CERT_FILE is on Wine's drive Z.
run_windows_program() {
  env ${SSL_CERT_FILE:+"SSL_CERT_FILE=Z:$SSL_CERT_FILE"} wine "$@" </dev/null 2>&1 | cat
}

install_wine() {
  if ! command -v wine >/dev/null || ! command -v x86_64-w64-mingw32-ld >/dev/null; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends wine wine64 binutils-mingw-w64-x86-64
  fi
}

create_wine_prefix() {
  mkdir -p "$ROOT/drive_d"
  run_windows_program winecfg -v win10
  ln -sfn "$ROOT/drive_d" "$WINEPREFIX/dosdevices/d:"
  # Extensions that are written in Rust import this function, which Wine 8 lacks.
  printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$ROOT/bcryptprimitives.def"
  x86_64-w64-mingw32-ld --shared --entry 0 "$ROOT/bcryptprimitives.def" \
    -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll"
}

create_environments() {
  micromamba create -q -y -p "$ROOT/python" --platform win-64 -c conda-forge \
    "python=$PYTHON_VERSION"
  cp tests/platforms/wine_sitecustomize.py "$ROOT/python/Lib/sitecustomize.py"
  run_windows_program "$ROOT/python/python.exe" -m venv "Z:$ROOT/venv"
  "python$PYTHON_VERSION" -m venv "$ROOT/tools"
  "$ROOT/tools/bin/pip" install --quiet uv
}

install_packages() {
  local -r options=(--quiet --python "$ROOT/tools/bin/python")
  "$ROOT/tools/bin/uv" pip install "${options[@]}" --python-platform x86_64-pc-windows-msvc \
    --target "$ROOT/venv/Lib/site-packages" --constraints constraints.txt \
    --requirements pyproject.toml pytest
  "$ROOT/tools/bin/uv" build "${options[@]}" --wheel --clear --out-dir "$ROOT/dist"
  # Only an installer that runs on Windows creates vidrec.exe.
  run_windows_program "$ROOT/venv/Scripts/python.exe" -m pip install --quiet --force-reinstall \
    --no-deps --no-index --find-links "Z:$ROOT/dist" vidrec
}

install_wine
if [[ ! -e $ROOT/created ]]; then
  rm -rf "$ROOT"
  create_wine_prefix
  create_environments
  touch "$ROOT/created"
fi
install_packages
run_windows_program "$ROOT/venv/Scripts/python.exe" "$@"
