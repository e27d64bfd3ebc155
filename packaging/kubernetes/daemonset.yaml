apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuhook
  labels:
    app.kubernetes.io/name: gpuhook
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuhook
  # The old plugin stops only when the new one is connected, so that no container
  # is created in between.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuhook
      annotations:
        # Where containerd requires this plugin, its own pod must start without it.
        tolerate-missing-nri-plugins.noderesource.dev: "true"
    spec:
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The plugin works in the node's root directory, which is that of process 1.
      hostPID: true
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      initContainers:
        - name: install
          image: localhost/gpuhook:latest
          imagePullPolicy: IfNotPresent
          args: [nri, install, --program-dir=/opt/gpuhook/bin, --settings=/settings/config.toml]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
            # Under SELinux, no confined type may write to the node's directories.
            seLinuxOptions:
              type: spc_t
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          volumeMounts:
            - {name: programs, mountPath: /opt/gpuhook}
            - {name: node-settings, mountPath: /etc/gpuhook}
            - {name: settings, mountPath: /settings, readOnly: true}
      containers:
        - name: plugin
          image: localhost/gpuhook:latest
          imagePullPolicy: IfNotPresent
          args: [nri, --root=/proc/1/root, --program-dir=/opt/gpuhook/bin]
          securityContext:
            # NVML opens every GPU, and nothing less lifts a pod's device cgroup.
            privileged: true
            readOnlyRootFilesystem: true
          readinessProbe:
            exec:
              command: [/bin/gpuhook, nri, health]
            periodSeconds: 10
            timeoutSeconds: 6
          # No limits: a throttled plugin would delay every container on the node.
          resources:
            requests: {cpu: 10m, memory: 64Mi}
      volumes:
        - name: programs
          hostPath: {path: /opt/gpuhook, type: DirectoryOrCreate}
        - name: node-settings
          hostPath: {path: /etc/gpuhook, type: DirectoryOrCreate}
        - name: settings
          configMap: {name: gpuhook-settings}
