# The deb and the rpm. packaging/build runs nfpm in the tarball's folder, so the paths start there.
name: allocd
version: ${PACKAGE_VERSION}
version_schema: none
arch: ${PACKAGE_ARCH}
maintainer: allocd maintainers <maintainers@users.noreply.allocd.example>
homepage: https://github.com/allocd/allocd
section: admin
priority: optional
description: |-
  leases state directories to the slots of stream jobs
  allocd runs on each node of a stream processor and gives every task slot a
  directory for its state, so that the load is even across the node's disks.

contents:
  - {src: allocd, dst: /usr/bin/allocd}
  - {src: allocd-flink.jar, dst: /usr/share/allocd/allocd-flink.jar}
  - {src: chart, dst: /usr/share/allocd/chart, type: tree}
  - {src: allocd.example.yaml, dst: /etc/allocd/allocd.yaml, type: config|noreplace}
  - {src: allocd.sysusers, dst: /usr/lib/sysusers.d/allocd.conf}
  - {src: completions/allocd.bash, dst: /usr/share/bash-completion/completions/allocd}
  - {src: completions/allocd.fish, dst: /usr/share/fish/vendor_completions.d/allocd.fish}
  - {src: "*.md", dst: /usr/share/doc/allocd/}
  - {src: docs, dst: /usr/share/doc/allocd/docs, type: tree}
  - {src: kubernetes, dst: /usr/share/doc/allocd/kubernetes, type: tree}

  - {packager: deb, src: allocd.service, dst: /lib/systemd/system/allocd.service}
  - {packager: deb, src: completions/allocd.zsh, dst: /usr/share/zsh/vendor-completions/_allocd}

  - {packager: rpm, src: allocd.service, dst: /usr/lib/systemd/system/allocd.service}
  - {packager: rpm, src: completions/allocd.zsh, dst: /usr/share/zsh/site-functions/_allocd}
  # rpm removes only the folders that a package lists.
  - {packager: rpm, dst: /etc/allocd, type: dir}
  - {packager: rpm, dst: /usr/share/allocd, type: dir}
  - {packager: rpm, dst: /usr/share/doc/allocd, type: dir}

scripts:
  postinstall: ../scripts/postinst
  preremove: ../scripts/prerm
  postremove: ../scripts/postrm

overrides:
  deb:
    depends: [systemd | systemd-standalone-sysusers | systemd-sysusers]
  rpm:
    depends: [systemd]

rpm:
  buildhost: localhost # so that two machines build the same bytes
