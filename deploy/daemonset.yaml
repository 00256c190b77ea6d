# Records every process on each node, and ships it. docs/fleet.md says what to set first.
apiVersion: v1
kind: Namespace
metadata:
  name: witty-insight
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: witty-insight
  namespace: witty-insight
spec:
  selector:
    matchLabels: {app: witty-insight}
  template:
    metadata:
      labels: {app: witty-insight}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: watch
          image: witty-insight:0.2.0
          args: [watch, --all, --keep-for=7d, --max-size=2G]
          securityContext: {privileged: true}
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: store, mountPath: /var/lib/witty-insight}
            # The names of its folders say which pod and namespace a container has.
            - {name: pods, mountPath: /var/log/pods, readOnly: true}
        - name: ship
          image: witty-insight:0.2.0
          args: [ship, $(FLEET_URL), --follow]
          env:
            - name: WITTY_INSIGHT_HOST
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: FLEET_URL
              valueFrom: {secretKeyRef: {name: fleet, key: url}}
            - {name: WITTY_INSIGHT_FLEET_CREDENTIALS, value: /etc/fleet/credentials}
            - {name: WITTY_INSIGHT_FLEET_CA, value: /etc/fleet/ca.pem}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: store, mountPath: /var/lib/witty-insight}
            - {name: fleet, mountPath: /etc/fleet, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: store
          hostPath: {path: /var/lib/witty-insight, type: DirectoryOrCreate}
        - name: pods
          hostPath: {path: /var/log/pods, type: Directory}
        - name: fleet
          secret: {secretName: fleet, defaultMode: 256}
        - name: scratch
          emptyDir: {}
