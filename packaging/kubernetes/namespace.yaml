apiVersion: v1
kind: Namespace
metadata:
  name: gpuhook
  labels:
    pod-security.kubernetes.io/enforce: privileged
