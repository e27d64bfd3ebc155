# For pods that should go through the shim. The plugin does not need it.
# Each node needs the handler: /opt/gpuhook/bin/gpuhook configure containerd
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: gpuhook
handler: gpuhook
