# Two daemons on your PostgreSQL. Make the secrets and set the image first. See docs/deployment.md.
apiVersion: v1
kind: Service
metadata:
  name: somstream-pair
  labels: {app.kubernetes.io/name: somstream-pair}
spec:
  clusterIP: None
  # Clients find the active daemon themselves, so both names must resolve, also while the database is away.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: somstream-pair}
  ports:
    - {name: requests, port: 7766, targetPort: requests}
    - {name: http, port: 9766, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: somstream-pair
  labels: {app.kubernetes.io/name: somstream-pair}
spec:
  serviceName: somstream-pair
  replicas: 2
  # Otherwise a pod is not replaced while the other is not ready. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: somstream-pair}
  template:
    metadata:
      labels: {app.kubernetes.io/name: somstream-pair}
    spec:
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: somstream-pair}
      automountServiceAccountToken: false
      # Service links would set SOMSTREAM_* variables, from which the daemon reads its flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: somstream
          image: somstream:0.1.0
          args:
            - serve
            - --bind=tcp://0.0.0.0:7766
            - --http=0.0.0.0:9766
            - --keys=/etc/somstream/keys
          env:
            - name: SOMSTREAM_STATE
              valueFrom: {secretKeyRef: {name: somstream-database, key: url}}
            - name: PGPASSWORD
              valueFrom: {secretKeyRef: {name: somstream-database, key: password}}
          ports:
            - {name: requests, containerPort: 7766}
            - {name: http, containerPort: 9766}
          # A standby never passes /readyz, so with that an update or a drain would wait for ever.
          # Each new pod compiles the kernels.
          startupProbe:
            httpGet: {path: /startedz, port: http}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /startedz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # The daemon reads this limit, and lets models reserve about half. It counts on having all of it,
          # so the request is the same.
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /var/lib/somstream}
            # Exports, imports and backups pass through it.
            - {name: tmp, mountPath: /tmp}
            - {name: server-key, mountPath: /etc/somstream/keys/server.key_secret, subPath: server.key_secret, readOnly: true}
            - {name: read-keys, mountPath: /etc/somstream/keys/clients/read, readOnly: true}
            - {name: write-keys, mountPath: /etc/somstream/keys/clients/write, readOnly: true}
            - {name: admin-keys, mountPath: /etc/somstream/keys/clients/admin, readOnly: true}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: server-key, secret: {secretName: somstream-server, defaultMode: 0440}}
        - {name: read-keys, secret: {secretName: somstream-read, optional: true}}
        - {name: write-keys, secret: {secretName: somstream-write, optional: true}}
        - {name: admin-keys, secret: {secretName: somstream-admin, optional: true}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: somstream-pair
  labels: {app.kubernetes.io/name: somstream-pair}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: somstream-pair}
