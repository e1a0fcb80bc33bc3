apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: damond
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: damond
  template:
    metadata:
      labels:
        app.kubernetes.io/name: damond
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9477"
    spec:
      serviceAccountName: damond
      nodeSelector:
        kubernetes.io/os: linux
      hostPID: true
      enableServiceLinks: false
      containers:
        - name: damond
          image: localhost/damond:0.3.0
          args: [run, --kubernetes]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 9477
          startupProbe:
            httpGet: &health {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe: &probe
            httpGet: *health
            periodSeconds: 20
            timeoutSeconds: 10
          livenessProbe: *probe
          resources:
            # A request that equals the limit keeps damond itself out of swap.
            # A CPU limit would make prefetches late.
            requests: {cpu: 100m, memory: 384Mi}
            limits: {memory: 384Mi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                - SYS_PTRACE  # Read other processes' mappings, and prefetch.
                - DAC_OVERRIDE  # Open their pagemap.
                - CHECKPOINT_RESTORE  # Open their shared memory.
                - SYS_NICE  # Page out.
                - NET_ADMIN  # Ask taskstats for their stalls.
            # The default profiles keep a container from other containers' processes and /sys,
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            # and from move_pages and, in older runtimes, cachestat and set_mempolicy.
            seccompProfile: {type: Unconfined}
          volumeMounts:
            - {name: config, mountPath: /etc/damond, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: mm, mountPath: /sys/kernel/mm}
            - {name: run, mountPath: /run/damond}
            - {name: state, mountPath: /var/lib/damond}
            - {name: log, mountPath: /var/log/damond}
      volumes:
        - name: config
          configMap: {name: damond}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # DAMON's parent, since a kernel without DAMON has no folder to mount.
        - name: mm
          hostPath: {path: /sys/kernel/mm, type: Directory}
        # The claim on DAMON, by which the next damond cleans up after one that was killed.
        - name: run
          hostPath: {path: /run/damond, type: DirectoryOrCreate}
        # On the node, so that pauses and the audit log outlast the pod.
        - name: state
          hostPath: {path: /var/lib/damond, type: DirectoryOrCreate}
        - name: log
          hostPath: {path: /var/log/damond, type: DirectoryOrCreate}
