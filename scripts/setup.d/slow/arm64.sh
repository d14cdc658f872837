# Unpacked and not installed, because the package would register its emulators for the whole machine.
if [[ ! -e $TOOLS/arm64/bin/qemu-aarch64-static ]]; then
  apt_update
  unpack arm64 qemu-user-static
  mkdir "$TOOLS/arm64/bin"
  mv "$TOOLS/arm64/usr/bin/qemu-aarch64-static" "$TOOLS/arm64/bin"
  rm -r "$TOOLS/arm64/usr"
fi
