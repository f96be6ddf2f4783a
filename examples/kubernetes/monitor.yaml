# The monitor reaps orphans, posts notifications, and serves metrics even when there is no worker.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rtq-monitor
  labels: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: monitor}
spec:
  # Each replica reports the whole fleet, so queries take the maximum. Only one posts notifications.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: monitor}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: monitor}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: monitor}
      volumes:
        - {name: tmp, emptyDir: {}}
      containers:
        - name: monitor
          image: app
          command: [rtq, monitor, "--metrics=0.0.0.0:9464", --log-format=json]
          envFrom:
            - secretRef: {name: rtq}
            # RTQ_WEBHOOK, RTQ_WEBHOOK_SECRET and RTQ_WEB_URL, for notifications.
            - secretRef: {name: rtq-monitor, optional: true}
          env:
            - name: RTQ_URL
              valueFrom:
                secretKeyRef: {name: rtq, key: RTQ_URL}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rtq-monitor
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: monitor}
