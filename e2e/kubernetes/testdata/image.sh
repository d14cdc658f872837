#!/bin/bash
# Makes an image named $1 of the folder $2, with the JSON settings $3, and loads it into the node.
set -euo pipefail
cd "$(mktemp -d -p /run)"
tar -C "$2" -cf layer.tar .
cat >config.json <<END
{"os": "linux", "architecture": "$GOARCH", "config": $3,
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -d' ' -f1)"]}}
END
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}]" >manifest.json
tar -cf - manifest.json config.json layer.tar | ctr -n k8s.io images import -
rm -r "$PWD"
