# One fleet's tap and doctor. Set the image and the broker's URL below, and give the password:
#   kubectl create secret generic pidbox-probe --from-file=password=FILE
apiVersion: v1
kind: ConfigMap
metadata:
  name: pidbox-probe
data:
  CELERY_BROKER_URL: amqp://probe@rabbitmq:5672//
  PROBE_PASSWORD_FILE: /run/secrets/broker/password
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pidbox-probe
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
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
        - name: listen
          image: pidbox-probe
          imagePullPolicy: IfNotPresent
          args: [listen, --quiet, --metrics, "0.0.0.0:9808", --output, control.jsonl, --append,
                 --rotate, 100MB, --compress, --keep-for, 30d]
          envFrom:
            - configMapRef: {name: pidbox-probe}
          ports:
            - {name: listen, containerPort: 9808}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: recordings, mountPath: /data}
            - {name: password, mountPath: /run/secrets/broker, readOnly: true}
        - name: doctor
          image: pidbox-probe
          imagePullPolicy: IfNotPresent
          args: [doctor, --watch, "30", --metrics, "0.0.0.0:9809"]
          envFrom:
            - configMapRef: {name: pidbox-probe}
          ports:
            - {name: doctor, containerPort: 9809}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: password, mountPath: /run/secrets/broker, readOnly: true}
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
  # One container that cannot start must not hide the other's metrics.
  publishNotReadyAddresses: true
  ports:
    - {name: listen, port: 9808, targetPort: listen}
    - {name: doctor, port: 9809, targetPort: doctor}
