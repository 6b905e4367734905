apiVersion: apps/v1
kind: Deployment
metadata:
  name: judge
spec:
  selector:
    matchLabels: &labels { app.kubernetes.io/name: viva-judge }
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
          args: [judge]
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 1Gi }
          envFrom:
            # MODEL_NAME, API_BASE_URL and HF_TOKEN. Without it there is no LLM endpoint.
            - secretRef: { name: viva-judge, optional: true }
---
# Headless, so that the episode service sees each replica and spreads its calls.
apiVersion: v1
kind: Service
metadata:
  name: judge
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: viva-judge }
  ports:
    - { name: grpc, port: 50051, appProtocol: kubernetes.io/h2c }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: judge
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: judge }
  minReplicas: 2
  maxReplicas: 4
  metrics:
    - type: Resource
      resource: { name: cpu, target: { type: Utilization, averageUtilization: 70 } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: judge
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: viva-judge }
