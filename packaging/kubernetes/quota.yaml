# Some clusters, such as GKE's, admit a pod of this priority class only in a
# namespace that has a quota for it. The number is not meant as a limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuhook
spec:
  hard:
    pods: 100k
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
