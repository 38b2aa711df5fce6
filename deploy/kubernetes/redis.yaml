# One durable Redis, with no failover: workers wait while it restarts.
apiVersion: v1
kind: Service
metadata:
  name: runner-redis
spec:
  selector: {app: runner-redis}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: runner-redis
spec:
  serviceName: runner-redis
  replicas: 1
  selector:
    matchLabels: {app: runner-redis}
  template:
    metadata:
      labels: {app: runner-redis}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7
          args: [redis-server, /etc/redis/redis.conf, --bind, "*", --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: runner, key: redis-password}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec:
              command: [sh, -c, redis-cli ping | grep -q PONG] # redis-cli exits 0 even while Redis is still loading
            periodSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 2Gi} # twice maxmemory
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/redis}
      volumes:
        - name: config
          configMap: {name: runner-redis}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
