.PHONY: manifests

# The plain manifests are the chart with its defaults. A test fails while they are out of date.
MANIFESTS ?= packaging/kubernetes/allocd.yaml
manifests:
	PATH="$$PATH:$(TOOLS)/kubernetes/bin"; \
	rendered=$$(helm template allocd packaging/chart --namespace allocd --kube-version 1.34.0 --set image=example.com/allocd:v1) && \
	printf '%s\n' '# Rendered from the Helm chart by "make manifests". Set the image in both containers. See docs/kubernetes.md.' "$$rendered" >"$(MANIFESTS)"
