# The HTTP API, for clients that are not in Python. Leave this file out if you have none.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rtq-api
  labels: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: api}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: api}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: api}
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
            matchLabels: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: api}
      volumes:
        - {name: tmp, emptyDir: {}}
      containers:
        - name: api
          image: app
          command: [rtq, serve, "--listen=0.0.0.0:9466", --log-format=json]
          envFrom:
            - secretRef: {name: rtq}
          env:
            - name: RTQ_URL
              valueFrom:
                secretKeyRef: {name: rtq, key: RTQ_URL}
            - name: RTQ_API_KEY
              valueFrom:
                secretKeyRef: {name: rtq-api, key: RTQ_API_KEY}
          ports:
            - {name: http, containerPort: 9466}
          # A new pod must reach Redis once, so that a wrong URL stops the rollout.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          # Not /healthz: while Redis is away, the API keeps browsers' streams reconnecting. An
          # error from the Ingress would end them.
          readinessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # The Service goes on sending requests for a moment after the pod is told to stop.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 512Mi}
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
  name: rtq-api
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: api}
---
# This speaks plain HTTP, so give its Ingress TLS.
apiVersion: v1
kind: Service
metadata:
  name: rtq-api
spec:
  selector: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: api}
  ports:
    - {name: http, port: 80, targetPort: http}
