# One fleet's service. Set the image and the broker's URL below, and give the two passwords:
#   kubectl create secret generic pidbox-probe --from-file=password=BROKERS --from-file=page=PAGES
# To open the page at http://localhost:9808/: kubectl port-forward service/pidbox-probe 9808
apiVersion: v1
kind: ConfigMap
metadata:
  name: pidbox-probe
data:
  CELERY_BROKER_URL: amqp://probe@rabbitmq:5672//
  PROBE_PASSWORD_FILE: /run/secrets/probe/password
  PROBE_HTTP_PASSWORD_FILE: /run/secrets/probe/page
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pidbox-probe
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pidbox-probe
spec:
  replicas: 1
  # A recording has one writer, so the old pod must end before the new one starts.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: pidbox-probe}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pidbox-probe}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        # Else each start would open the recordings to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serve
          image: pidbox-probe
          imagePullPolicy: IfNotPresent
          # Behind an Ingress, add --allowed-host and its host name.
          args: [serve, --data, /data, --http, "0.0.0.0:9808"]
          envFrom:
            - configMapRef: {name: pidbox-probe}
          ports:
            - {name: http, containerPort: 9808}
          # No readiness check: the page and the metrics matter most when something is wrong.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 10
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: recordings, mountPath: /data}
            - {name: password, mountPath: /run/secrets/probe, readOnly: true}
      volumes:
        - name: recordings
          persistentVolumeClaim: {claimName: pidbox-probe}
        - name: password
          secret: {secretName: pidbox-probe}
---
# Scrape this by name, so that `instance` stays the same when the pod is replaced.
apiVersion: v1
kind: Service
metadata:
  name: pidbox-probe
spec:
  selector: {app.kubernetes.io/name: pidbox-probe}
  ports:
    - {name: http, port: 9808, targetPort: http}
