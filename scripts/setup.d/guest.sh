# The QEMU guest that runs real LVM. Its kernel, lvm2 and busybox are unpacked under $TOOLS/guest
# and not installed, because installing them would change how this machine boots.
debian qemu-system-x86 e2fsprogs xfsprogs btrfs-progs util-linux fdisk dash

if [[ ! -e $TOOLS/guest/.unpacked ]]; then
  apt_update
  depends() { apt-cache depends "$1" | awk -v prefix="$2" '$1 ~ /Depends:/ && index($2, prefix) == 1 { print $2 }'; }
  debian $(depends lvm2 lib)
  kernel=$(depends linux-image-cloud-amd64 linux-image) # only Debian has it
  unpack guest $kernel lvm2 busybox-static
  (
    cd "$TOOLS/guest"
    # Debian is moving these folders under /usr, one package at a time.
    for folder in bin sbin lib; do
      if [[ -d $folder && ! -L $folder ]]; then mkdir -p "usr/$folder" && cp -al "$folder/." "usr/$folder" && rm -r "$folder"; fi
      ln -sfn "usr/$folder" "$folder"
    done
    bin/busybox depmod -b . "$(ls lib/modules)"
    touch .unpacked
  )
fi
