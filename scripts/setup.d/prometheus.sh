# Unpacked and not installed, because the package would start a server on this machine.
if [[ ! -e $TOOLS/prometheus/bin/promtool ]]; then
  apt_update
  # Since Debian 13, promtool has a package of its own.
  unpack prometheus prometheus $(offered promtool)
  ln -s usr/bin "$TOOLS/prometheus/bin"
fi
