apiVersion: apps/v1
kind: Deployment
metadata:
  name: episode
spec:
  selector:
    matchLabels: &labels { app.kubernetes.io/name: viva-episode }
  template:
    metadata:
      labels: *labels
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: *labels }
      containers:
        - name: viva
          args: [episode]
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 2Gi }
          env:
            - { name: VIVA_SCORER_URL, value: "http://scorer:50051" }
            - { name: VIVA_JUDGE_URL, value: "http://judge:50051" }
            - { name: DATABASE_URL_FILE, value: /run/episode/database-url }
            - { name: VIVA_ADMIN_KEY_FILE, value: /run/episode/admin-key }
          volumeMounts:
            - { name: episode, mountPath: /run/episode, readOnly: true }
      volumes:
        - { name: episode, secret: { secretName: viva-episode } }
---
apiVersion: v1
kind: Service
metadata:
  name: episode
spec:
  selector: { app.kubernetes.io/name: viva-episode }
  ports:
    - { name: http, port: 7860, appProtocol: http }
    - { name: grpc, port: 50051, appProtocol: kubernetes.io/h2c }
---
# Headless, for gRPC clients that spread their calls: the Service above balances only connections.
apiVersion: v1
kind: Service
metadata:
  name: episode-replicas
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: viva-episode }
  ports:
    - { name: grpc, port: 50051, appProtocol: kubernetes.io/h2c }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: episode
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: episode }
  minReplicas: 2
  # Postgres's max_connections must allow for these, and for as many again during a rollout.
  maxReplicas: 4
  metrics:
    - type: Resource
      resource: { name: cpu, target: { type: Utilization, averageUtilization: 70 } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: episode
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: viva-episode }
