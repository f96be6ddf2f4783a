# The workers of one queue. docs/guides/kubernetes.md says how to add a queue.
# The label `queue` keeps each queue's selectors apart. Kubernetes lets no selector change later.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rtq-worker
  labels:
    app.kubernetes.io/name: rtq
    app.kubernetes.io/component: worker
    queue: default
spec:
  # There is no `replicas`, so that an apply does not undo the scaling. It begins as 1.
  # Old workers stop only once new ones have been ready for this long.
  minReadySeconds: 10
  selector:
    matchLabels:
      app.kubernetes.io/name: rtq
      app.kubernetes.io/component: worker
      queue: default
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rtq
        app.kubernetes.io/component: worker
        queue: default
    spec:
      # --grace, and a minute for attempts to stop and report. Add your longest `kill_after`.
      terminationGracePeriodSeconds: 3660
      # Linux drops a SIGTERM for process 1 until Python has installed its handler. The worker would
      # then claim tasks until it was killed. With this setting, the worker is not process 1.
      shareProcessNamespace: true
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
            matchLabels:
              app.kubernetes.io/name: rtq
              app.kubernetes.io/component: worker
              queue: default
      volumes:
        - {name: tmp, emptyDir: {}}
      containers:
        - name: worker
          image: app
          command:
            - rtq
            - worker
            - examples.load:app # Name your app here.
            - --queue=default
            - --concurrency=10
            # Kubernetes stops workers without asking which are busy. A grace as long as the default
            # `timeout` lets every attempt finish. A worker exits as soon as it has none left.
            - --grace=1h
            - --max-memory=300MB
            - --metrics=0.0.0.0:9464
            - --log-format=json
          envFrom:
            - secretRef: {name: rtq}
            # Your handlers' own keys.
            - secretRef: {name: rtq-worker, optional: true}
          env:
            # Named as well, so that the pod does not start without it.
            - name: RTQ_URL
              valueFrom:
                secretKeyRef: {name: rtq, key: RTQ_URL}
            # In each runner, libraries such as NumPy would start a thread for every CPU of the node.
            - {name: OMP_NUM_THREADS, value: "1"}
            - {name: HOME, value: /tmp}
          ports:
            - {name: metrics, containerPort: 9464}
          # The port opens after the app's import, which may take up to ten minutes.
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          # Passes once the lifespans have begun and the worker has joined the fleet.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          # Not /healthz: a restart while Redis is away would lose the results that the worker has.
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          # There is no CPU limit, because throttling would delay heartbeats. At the memory limit,
          # the kernel kills the whole container, and each running task is charged a failure. So
          # allow --max-memory for every slot, and more for an attempt that passes it.
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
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
  name: rtq-worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: rtq
      app.kubernetes.io/component: worker
      queue: default
