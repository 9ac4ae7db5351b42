# Make the secrets and set the image first. See docs/deployment.md.
apiVersion: v1
kind: Service
metadata:
  name: somstream
  labels: {app.kubernetes.io/name: somstream}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: somstream}
  ports:
    - {name: requests, port: 7766, targetPort: requests}
    - {name: http, port: 9766, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: somstream
  labels: {app.kubernetes.io/name: somstream}
spec:
  serviceName: somstream
  # Replicas would share nothing. For a standby, use pair.yaml.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: somstream}
  template:
    metadata:
      labels: {app.kubernetes.io/name: somstream}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9766"}
    spec:
      automountServiceAccountToken: false
      # Service links would set SOMSTREAM_* variables, from which the daemon reads its flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: somstream
          image: somstream:0.1.0
          args:
            - serve
            - --bind=tcp://0.0.0.0:7766
            - --http=0.0.0.0:9766
            - --state=/var/lib/somstream/state
            - --keys=/etc/somstream/keys
          ports:
            - {name: requests, containerPort: 7766}
            - {name: http, containerPort: 9766}
          # The first start compiles the kernels, and any start may replay the log.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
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
            - {name: state, mountPath: /var/lib/somstream}
            - {name: tmp, mountPath: /tmp}
            - {name: server-key, mountPath: /etc/somstream/keys/server.key_secret, subPath: server.key_secret, readOnly: true}
            - {name: read-keys, mountPath: /etc/somstream/keys/clients/read, readOnly: true}
            - {name: write-keys, mountPath: /etc/somstream/keys/clients/write, readOnly: true}
            - {name: admin-keys, mountPath: /etc/somstream/keys/clients/admin, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: server-key, secret: {secretName: somstream-server, defaultMode: 0440}}
        - {name: read-keys, secret: {secretName: somstream-read, optional: true}}
        - {name: write-keys, secret: {secretName: somstream-write, optional: true}}
        - {name: admin-keys, secret: {secretName: somstream-admin, optional: true}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
