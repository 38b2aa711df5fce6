apiVersion: apps/v1
kind: Deployment
metadata:
  name: runner-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: runner-worker}
  template:
    metadata:
      labels: {app: runner-worker}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9191"
    spec:
      terminationGracePeriodSeconds: 45 # more than RUNNER_DRAIN_TIMEOUT + 10 s
      automountServiceAccountToken: false
      shareProcessNamespace: true # the pod's first process then collects those that steps leave behind
      enableServiceLinks: false # or each Service named runner-... would set RUNNER_... variables
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: runner-app
          args: [worker, app.py, --processes, "2"]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: runner, key: redis-password}
            - name: RUNNER_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@runner-redis:6379/0
          ports:
            - {name: http, containerPort: 9191}
          startupProbe: # the port opens once the app is imported
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: runner-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: runner-worker}
