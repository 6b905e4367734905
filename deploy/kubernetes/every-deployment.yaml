# What the three services have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    metadata:
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9090" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: viva
          image: viva
          env:
            - { name: VIVA_SERVICE_KEY_FILE, value: /run/service/key }
          volumeMounts:
            - { name: service, mountPath: /run/service, readOnly: true }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: http, containerPort: 7860 }
            - { name: metrics, containerPort: 9090 }
          # Five minutes, for a migration.
          startupProbe: { httpGet: { path: /health, port: http }, periodSeconds: 2, failureThreshold: 150 }
          # /health ignores dependencies, so an outage of Postgres restarts nothing.
          livenessProbe: { httpGet: { path: /health, port: http }, periodSeconds: 10, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /ready, port: http }, periodSeconds: 2, timeoutSeconds: 2 }
          lifecycle:
            # Callers find replicas by DNS, whose cache lasts up to 30 seconds.
            preStop: { sleep: { seconds: 40 } }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - { name: service, secret: { secretName: viva-service } }
