# The web console: kubectl -n rtq port-forward service/rtq-console 9465:80
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rtq-console
  labels: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: console}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: console}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: console}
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
            matchLabels: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: console}
      volumes:
        - {name: tmp, emptyDir: {}}
      containers:
        - name: console
          image: app
          # Behind an Ingress, add its name, as in --allow-host=rtq.example.com.
          command: [rtq, web, "--listen=0.0.0.0:9465"]
          envFrom:
            - secretRef: {name: rtq}
          env:
            - name: RTQ_URL
              valueFrom:
                secretKeyRef: {name: rtq, key: RTQ_URL}
            # Without this, each replica would make up a token of its own.
            - name: RTQ_WEB_TOKEN
              valueFrom:
                secretKeyRef: {name: rtq-console, key: RTQ_WEB_TOKEN}
          ports:
            - {name: http, containerPort: 9465}
          # A probe's Host header is the pod's IP address. Only /livez answers to any host.
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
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
            requests: {cpu: 50m, memory: 512Mi}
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
  name: rtq-console
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: console}
---
# This speaks plain HTTP, so give its Ingress TLS.
apiVersion: v1
kind: Service
metadata:
  name: rtq-console
spec:
  selector: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: console}
  ports:
    - {name: http, port: 80, targetPort: http}
