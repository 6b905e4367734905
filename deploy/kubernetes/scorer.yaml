apiVersion: apps/v1
kind: Deployment
metadata:
  name: scorer
spec:
  selector:
    matchLabels: &labels { app.kubernetes.io/name: viva-scorer }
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
          args: [scorer]
          resources:
            requests: { cpu: "1", memory: 256Mi }
            limits: { memory: 1Gi }
---
# Headless, so that the episode service sees each replica and spreads its calls.
apiVersion: v1
kind: Service
metadata:
  name: scorer
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: viva-scorer }
  ports:
    - { name: grpc, port: 50051, appProtocol: kubernetes.io/h2c }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: scorer
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: scorer }
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource: { name: cpu, target: { type: Utilization, averageUtilization: 70 } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: scorer
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: viva-scorer }
